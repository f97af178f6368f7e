//! Parses the workspace's non-test source files, for the tests that check the code itself.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hopwise_tests::paths;
use syn::{Attribute, Item, Meta};

/// One library or binary target.
pub struct Crate {
    pub package_name: String,
    /// The crate root is first.
    pub files: Vec<SourceFile>,
}

pub struct SourceFile {
    /// Relative to the workspace root.
    pub path: PathBuf,
    /// Empty for the crate root.
    pub module_path: Vec<String>,
    pub text: String,
    pub items: Vec<Item>,
}

pub fn read_workspace_file(path: impl AsRef<Path>) -> Result<String> {
    let path = paths::get_workspace_root().join(path);
    fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the quoted strings in the first value of `key`, which is a string or an array of strings.
fn get_toml_strings<'a>(toml: &'a str, key: &str) -> Vec<&'a str> {
    let Some((_, value)) = toml.split_once(&format!("\n{key} = ")) else { return Vec::new() };
    let terminator = if value.starts_with('[') { ']' } else { '\n' };
    value.split(terminator).next().unwrap_or_default().split('"').skip(1).step_by(2).collect()
}

pub fn parse_workspace() -> Result<Vec<Crate>> {
    let mut crates = Vec::new();
    for member in get_toml_strings(&read_workspace_file("Cargo.toml")?, "members") {
        let manifest = read_workspace_file(format!("{member}/Cargo.toml"))?;
        let package_name = get_toml_strings(&manifest, "name").concat();
        let crate_roots = ["src/lib.rs", "src/main.rs"].map(|path| Path::new(member).join(path));
        for crate_root in
            crate_roots.into_iter().filter(|path| paths::get_workspace_root().join(path).exists())
        {
            let files = parse_module_tree(crate_root, &Path::new(member).join("src"), Vec::new())?;
            crates.push(Crate { package_name: package_name.clone(), files });
        }
    }
    Ok(crates)
}

/// Parses `path` and, recursively, the modules that it declares, whose files are in `child_directory`.
fn parse_module_tree(
    path: PathBuf,
    child_directory: &Path,
    module_path: Vec<String>,
) -> Result<Vec<SourceFile>> {
    let text = read_workspace_file(&path)?;
    let items = syn::parse_file(&text).with_context(|| format!("cannot parse {}", path.display()))?.items;
    let mut files = Vec::new();
    for item in &items {
        if let Item::Mod(module) = item
            && module.content.is_none()
            && !is_test_only(&module.attrs)
        {
            let name = module.ident.to_string();
            let directory = child_directory.join(name.trim_start_matches("r#"));
            let mut child_path = directory.with_extension("rs");
            if !paths::get_workspace_root().join(&child_path).exists() {
                child_path = directory.join("mod.rs");
            }
            files.extend(parse_module_tree(child_path, &directory, [&module_path[..], &[name]].concat())?);
        }
    }
    files.insert(0, SourceFile { path, module_path, text, items });
    Ok(files)
}

/// Whether `attributes` include `#[cfg(test)]`.
pub fn is_test_only(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        matches!(&attribute.meta, Meta::List(list) if list.path.is_ident("cfg") && list.tokens.to_string() == "test")
    })
}
