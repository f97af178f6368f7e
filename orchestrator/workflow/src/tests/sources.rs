//! Reading workflow files from disk.

use std::fs;

use tempfile::TempDir;

use crate::{Source, Workflow, read_with_children};

const WORKFLOW_YAML: &str = "name: w\nagents:\n  a:\n    instructions_file: a.md\nsteps:\n  s:\n    agent: a\n    prompt: |\n      x\n      y\n";

fn create_directory(files: &[(&str, &str)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    directory
}

fn read_source(yaml: &str, instructions: &str) -> Source {
    Source::read(create_directory(&[("w.yaml", yaml), ("a.md", instructions)]).path().join("w.yaml")).unwrap()
}

#[test]
fn the_version_depends_on_content_but_not_on_path_bom_or_line_endings() {
    let to_windows_text = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let version = read_source(WORKFLOW_YAML, "Be\nbrief.").compute_version();
    assert_eq!(version.len(), 8);
    assert_eq!(
        read_source(&to_windows_text(WORKFLOW_YAML), &to_windows_text("Be\nbrief.")).compute_version(),
        version
    );
    assert_ne!(read_source(WORKFLOW_YAML, "Be long.").compute_version(), version);
}

#[test]
fn a_stored_source_compiles_without_its_files() {
    let stored = serde_json::to_string(&read_source(WORKFLOW_YAML, "Be brief.")).unwrap();
    let workflow = Workflow::compile(&serde_json::from_str(&stored).unwrap()).unwrap();
    assert_eq!(workflow.agents["a"].instructions, "Be brief.");
}

#[test]
fn the_error_for_a_missing_file_includes_its_path() {
    let directory = create_directory(&[("w.yaml", WORKFLOW_YAML)]);
    let errors = Source::read(directory.path().join("w.yaml")).unwrap_err();
    assert_eq!((errors[0].line, &*errors[0].text), (4, "a.md"));
    assert!(
        Source::read(directory.path().join("x.yaml"))
            .unwrap_err()
            .to_string()
            .contains("x.yaml: cannot read")
    );
}

#[test]
fn children_are_listed_once_and_before_their_parents() {
    let directory = create_directory(&[
        (
            "main.yaml",
            "{name: top, steps: {a: {workflow: leaf}, b: {workflow: mid}, c: {workflow: elsewhere}}}",
        ),
        ("mid.yml", "{name: mid, steps: {a: {workflow: leaf}, b: {workflow: top}}}"),
        ("leaf.yaml", "{name: leaf, steps: {a: {value: 1}}}"),
        ("wrong.yaml", "{name: w, steps: {a: {workflow: main}}}"),
    ]);
    let sources = read_with_children(directory.path().join("main.yaml")).unwrap();
    let names: Vec<_> = sources.iter().map(|source| Workflow::compile(source).unwrap().name).collect();
    assert_eq!(names, ["leaf", "mid", "top"]);
    let errors = read_with_children(directory.path().join("wrong.yaml")).unwrap_err();
    assert!(errors[0].message.ends_with("defines workflow `top`, not `main`"));
}
