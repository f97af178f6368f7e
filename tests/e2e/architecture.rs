//! Dependency rules: no import cycle within a crate, and no I/O library beneath the pure crates.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::process::Command;

use anyhow::{Result, ensure};
use hopwise_tests::paths;
use syn::buffer::Cursor;
use syn::parse::{ParseStream, Parser};
use syn::{Item, UseTree, Visibility};

use crate::sources::{Crate, is_test_only, parse_workspace};

const PURE_PACKAGES: [&str; 2] = ["hopwise-core", "hopwise-protocol"];
const IO_PACKAGES: [&str; 6] = ["tokio", "async-nats", "hyper", "reqwest", "axum", "clap"];

/// Maps each top-level module to those that it imports, each with a description of one such import.
type ImportGraph = BTreeMap<String, BTreeMap<String, String>>;

/// Imports are found in tokens, not in the syntax tree, which omits the arguments of macros.
enum Token {
    Leaf(String),
    Group { is_braced: bool, tokens: Vec<Token> },
}

impl Token {
    /// Empty for a group.
    fn as_str(&self) -> &str {
        if let Self::Leaf(text) = self { text } else { "" }
    }

    fn get_children(&self) -> &[Self] {
        if let Self::Group { tokens, .. } = self { tokens } else { &[] }
    }
}

/// Returns the tokens from `cursor` to the end of its group, and the cursor at that end.
fn read_tokens(mut cursor: Cursor<'_>) -> (Vec<Token>, Cursor<'_>) {
    let mut tokens = Vec::new();
    while let Some((tree, next)) = cursor.token_tree() {
        tokens.push(match cursor.any_group() {
            Some((content, delimiter, ..)) => Token::Group {
                is_braced: format!("{delimiter:?}") == "Brace",
                tokens: read_tokens(content).0,
            },
            None => Token::Leaf(tree.to_string()),
        });
        cursor = next;
    }
    (tokens, cursor)
}

fn tokenize(source: &str) -> Result<Vec<Token>> {
    Ok((|input: ParseStream<'_>| input.step(|cursor| Ok(read_tokens(*cursor)))).parse_str(source)?)
}

fn is_cfg_test(attribute: &Token) -> bool {
    matches!(attribute.get_children(), [name, arguments]
        if name.as_str() == "cfg" && matches!(arguments.get_children(), [option] if option.as_str() == "test"))
}

/// Returns the tokens after the item, field or statement that `tokens` start with.
fn skip_item(tokens: &[Token]) -> &[Token] {
    let mut is_in_signature = false;
    let end = tokens.iter().position(|token| {
        is_in_signature |= matches!(token.as_str(), "fn" | "impl");
        matches!(token, Token::Group { is_braced: true, .. })
            || token.as_str() == ";"
            || (token.as_str() == "," && !is_in_signature)
    });
    end.map_or(&[], |index| &tokens[index + 1..])
}

/// Returns the names that `path`, in a module nested `depth` deep, takes from the crate root.
fn resolve_root_names(path: &[Token], depth: usize) -> Vec<&str> {
    let [segment, first_colon, second_colon, rest @ ..] = path else { return Vec::new() };
    match (segment.as_str(), first_colon.as_str(), second_colon.as_str(), depth, rest) {
        ("super", ":", ":", 2.., _) => resolve_root_names(rest, depth - 1),
        ("crate", ":", ":", _, [next, ..]) | ("super", ":", ":", 1, [next, ..]) => match next {
            Token::Leaf(name) => vec![name],
            Token::Group { tokens, .. } => tokens
                .split(|token| token.as_str() == ",")
                .filter_map(<[_]>::first)
                .map(Token::as_str)
                .collect(),
        },
        _ => Vec::new(),
    }
}

/// Collects the names that the non-test code in `tokens` takes from the crate root.
fn collect_root_names<'a>(mut tokens: &'a [Token], depth: usize, names: &mut BTreeSet<&'a str>) {
    let mut is_after_colon = false;
    while let [token, rest @ ..] = tokens {
        tokens = match (token.as_str(), rest) {
            ("#", [attribute, item @ ..]) if is_cfg_test(attribute) => skip_item(item),
            ("mod", [_, body, rest @ ..]) => {
                collect_root_names(body.get_children(), depth + 1, names);
                rest
            }
            // A later `super` in a path is resolved from the path's first segment.
            (":", [segment, rest @ ..]) if segment.as_str() == "super" && is_after_colon => rest,
            _ => {
                names.extend(resolve_root_names(tokens, depth));
                collect_root_names(token.get_children(), depth, names);
                rest
            }
        };
        is_after_colon = token.as_str() == ":";
    }
}

/// Returns the first path segment and the bound name of each import in `tree`. A glob's name is `*`.
fn list_imports(tree: &UseTree, first_segment: Option<&str>) -> Vec<(String, String)> {
    let name = match tree {
        UseTree::Path(path) => {
            let segment = path.ident.to_string();
            let is_prefix = matches!(&*segment, "crate" | "self");
            return list_imports(&path.tree, first_segment.or((!is_prefix).then_some(&segment)));
        }
        UseTree::Group(group) => {
            return group.items.iter().flat_map(|tree| list_imports(tree, first_segment)).collect();
        }
        UseTree::Name(name) => name.ident.to_string(),
        UseTree::Rename(rename) => rename.rename.to_string(),
        UseTree::Glob(_) => "*".to_owned(),
    };
    vec![(first_segment.unwrap_or_default().to_owned(), name)]
}

fn get_public_name(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Const(item) => (&item.vis, &item.ident),
        Item::Enum(item) => (&item.vis, &item.ident),
        Item::Fn(item) => (&item.vis, &item.sig.ident),
        Item::Static(item) => (&item.vis, &item.ident),
        Item::Struct(item) => (&item.vis, &item.ident),
        Item::Trait(item) => (&item.vis, &item.ident),
        Item::Type(item) => (&item.vis, &item.ident),
        _ => return None,
    };
    (!matches!(visibility, Visibility::Inherited)).then(|| name.to_string())
}

/// Maps each top-level module, and each name that the crate root imports from one, to that module.
fn map_root_names_to_modules(source_crate: &Crate) -> BTreeMap<String, String> {
    let top_level_modules = source_crate.files.iter().filter_map(|file| file.module_path.first());
    let mut modules: BTreeMap<_, _> = top_level_modules.map(|name| (name.clone(), name.clone())).collect();
    let imports = source_crate.files[0].items.iter().flat_map(|item| match item {
        Item::Use(item) if !is_test_only(&item.attrs) => list_imports(&item.tree, None),
        _ => Vec::new(),
    });
    for (module, name) in imports {
        if modules.get(&module) != Some(&module) {
            continue;
        }
        if name == "*" {
            let files = source_crate.files.iter().filter(|file| file.module_path.first() == Some(&module));
            for name in files.flat_map(|file| &file.items).filter_map(get_public_name) {
                modules.entry(name).or_insert_with(|| module.clone());
            }
        } else {
            modules.insert(name, module);
        }
    }
    modules
}

fn build_import_graph(source_crate: &Crate) -> Result<ImportGraph> {
    let modules = map_root_names_to_modules(source_crate);
    let mut graph = ImportGraph::new();
    for file in &source_crate.files[1..] {
        let tokens = tokenize(&file.text)?;
        let mut names = BTreeSet::new();
        collect_root_names(&tokens, file.module_path.len(), &mut names);
        let importer = &file.module_path[0];
        for (name, module) in &modules {
            if module != importer && (names.contains(&**name) || names.contains("*")) {
                let description = format!("{} uses crate::{name}", file.path.display());
                graph.entry(importer.clone()).or_default().entry(module.clone()).or_insert(description);
            }
        }
    }
    Ok(graph)
}

/// Returns the transitive runtime dependencies of `package`. Cargo.lock would add those of other targets
/// and of other members' features, such as tokio through uuid on WebAssembly.
fn list_dependencies(package: &str) -> Result<BTreeSet<String>> {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal", "--prefix=none", "--package", package])
        .current_dir(paths::get_workspace_root())
        .output()?;
    ensure!(output.status.success(), "cargo tree failed: {}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout)?;
    Ok(tree.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

/// Returns the import descriptions along a shortest cycle through the module `start`.
fn find_cycle<'a>(graph: &'a ImportGraph, start: &str) -> Option<Vec<&'a str>> {
    let mut visited = BTreeSet::new();
    let mut queue = VecDeque::from([(start, Vec::new())]);
    while let Some((node, path)) = queue.pop_front() {
        for (successor, description) in graph.get(node).into_iter().flatten() {
            let path = [&path[..], &[description.as_str()]].concat();
            if successor == start {
                return Some(path);
            }
            if visited.insert(successor) {
                queue.push_back((successor, path));
            }
        }
    }
    None
}

#[test]
fn no_crate_has_an_import_cycle_between_top_level_modules() -> Result<()> {
    let mut cycles = BTreeSet::new();
    for source_crate in parse_workspace()? {
        let graph = build_import_graph(&source_crate)?;
        for mut cycle in graph.keys().filter_map(|module| find_cycle(&graph, module)) {
            // Each module on a cycle finds it, so normalize the rotation to report it once.
            let first_index = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or_default();
            cycle.rotate_left(first_index);
            cycles.insert(format!(
                "\nimport cycle in {}:\n  {}",
                source_crate.package_name,
                cycle.join("\n  ")
            ));
        }
    }
    ensure!(cycles.is_empty(), "{}", String::from_iter(cycles));
    Ok(())
}

#[test]
fn pure_crates_have_no_transitive_io_dependency() -> Result<()> {
    for package in PURE_PACKAGES {
        let dependencies = list_dependencies(package)?;
        assert!(dependencies.contains(package), "unexpected output of cargo tree: {dependencies:?}");
        for io_package in IO_PACKAGES {
            assert!(
                !dependencies.contains(io_package),
                "{package} depends on {io_package}; run `cargo tree -p {package} -i {io_package}` for the path"
            );
        }
    }
    Ok(())
}

#[test]
fn import_scan_follows_crate_and_super_paths_and_skips_test_code() -> Result<()> {
    let tokens = tokenize(
        "use crate::{grouped::Nested, Reexported};
         use super::Parent;
         #[cfg(test)]
         fn test_only<A, B>() { crate::ignored(); }
         fn print() { println!(\"{}\", super::super::in_macro::VALUE); }
         mod inline { use super::super::Grandparent; }",
    )?;
    let mut names = BTreeSet::new();
    collect_root_names(&tokens, 2, &mut names);
    assert_eq!(names, BTreeSet::from(["Reexported", "grouped", "in_macro"]));
    Ok(())
}
