//! Finds the files of a workflow's descendants.

use std::collections::HashSet;
use std::path::Path;

use crate::diagnostics::Diagnostics;
use crate::model::Workflow;
use crate::source::Source;

/// Reads the workflow at `path` and each descendant stored as `<name>.yaml` or `<name>.yml` in the same
/// directory. Children precede their parents. A child without such a file must be deployed separately.
pub fn read_with_children(path: impl AsRef<Path>) -> Result<Vec<Source>, Diagnostics> {
    let path = path.as_ref();
    let (root_source, root) = read_and_compile(path)?;
    let mut visited_names = HashSet::from([root.name.clone()]);
    let mut stack = vec![(root_source, root)];
    let mut sources = Vec::new();
    while let Some((_, parent)) = stack.last_mut() {
        let Some((name, span)) = parent.external_names.child_workflows.pop() else {
            sources.extend(stack.pop().map(|(source, _)| source));
            continue;
        };
        let mut candidate_paths =
            ["yaml", "yml"].into_iter().map(|extension| path.with_file_name(format!("{name}.{extension}")));
        if visited_names.insert(name.clone())
            && let Some(child_path) = candidate_paths.find(|candidate| candidate.exists())
        {
            let (child_source, child) = read_and_compile(&child_path)?;
            if child.name != name {
                let mut diagnostics = parent.diagnostic_collector.clone();
                let message =
                    format!("{} defines workflow `{}`, not `{name}`", child_path.display(), child.name);
                diagnostics.add_error_with_help(&span, message, "make the file name match the file's `name`");
                diagnostics.into_result()?;
            }
            stack.push((child_source, child));
        }
    }
    Ok(sources)
}

fn read_and_compile(path: &Path) -> Result<(Source, Workflow), Diagnostics> {
    let source = Source::read(path)?;
    let workflow = Workflow::compile(&source)?;
    Ok((source, workflow))
}
