//! File access that is confined to one directory.
//!
//! Every file is opened through `cap-std`, which guarantees that it is beneath the root. Paths are
//! resolved first, for the rules that `cap-std` lacks: it accepts `..` and hidden names, and rejects
//! a symlink with an absolute target even if the target is beneath the root.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};

const MAX_DIRECTORY_ENTRIES: usize = 100_000;

#[derive(Debug)]
pub(super) struct RootDirectory {
    path: PathBuf,
    /// Whether names that start with a dot are accessible.
    allows_hidden: bool,
}

pub(super) struct DirectoryEntry {
    pub name: OsString,
    pub is_symlink: bool,
}

impl RootDirectory {
    pub fn new(path: PathBuf, allows_hidden: bool) -> Self {
        Self { path, allows_hidden }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Opens a file or a directory for reading.
    pub fn open_path(&self, path: &Path) -> io::Result<File> {
        let (root, relative_path) = self.resolve_path(path)?;
        relative_path
            .iter()
            .try_fold(open_child(&root, ".")?, |parent, name| open_child(&into_dir(parent), name))
    }

    /// Returns the accessible regular files, directories and symlinks in `directory`, sorted by name.
    pub fn read_entries(&self, directory: File) -> io::Result<Vec<DirectoryEntry>> {
        let mut entries = Vec::new();
        for entry in into_dir(directory).entries()? {
            let entry = entry?;
            let name = entry.file_name();
            if !self.is_accessible(&name) {
                continue;
            }
            // The entry may have been removed since it was read.
            let Ok(metadata) = entry.metadata() else { continue };
            if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
                entries.push(DirectoryEntry { name, is_symlink: metadata.is_symlink() });
            }
            if entries.len() > MAX_DIRECTORY_ENTRIES {
                return Err(io::Error::other(format!(
                    "the folder has more than {MAX_DIRECTORY_ENTRIES} entries"
                )));
            }
        }
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    /// Creates missing directories, then replaces the file atomically, so that a crash leaves either the
    /// old or the new content.
    pub fn write_file(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        std::fs::create_dir_all(&self.path)?;
        let (root, relative_path) = self.resolve_path(path)?;
        let mut names = relative_path.iter();
        let file_name = names.next_back().ok_or(ErrorKind::IsADirectory)?;
        let directory = names.try_fold(root, |parent, name| match parent.create_dir(name) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => open_child(&parent, name).map(into_dir),
        })?;
        let old_metadata = open_child(&directory, file_name).ok().map(|file| file.metadata()).transpose()?;
        let permissions = old_metadata.map(|metadata| metadata.permissions());
        if permissions.as_ref().is_some_and(|permissions| permissions.readonly()) {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"));
        }

        let temporary_name = format!(".hopwise-{}", uuid::Uuid::new_v4());
        let mut temporary_file =
            directory.open_with(&temporary_name, OpenOptions::new().write(true).create_new(true))?;
        let commit_file = || {
            permissions.map(|permissions| temporary_file.set_permissions(permissions)).transpose()?;
            temporary_file.write_all(content)?;
            temporary_file.sync_all()?;
            directory.rename(&temporary_name, &directory, file_name)?;
            // A `Dir` may be an `O_PATH` descriptor, which `fsync` rejects.
            open_child(&directory, ".")?.sync_all()
        };
        commit_file().inspect_err(|_| _ = directory.remove_file(&temporary_name))
    }

    fn is_accessible(&self, name: &OsStr) -> bool {
        self.allows_hidden || !name.as_encoded_bytes().starts_with(b".")
    }

    /// Returns the opened root, and `path` relative to it with all symlinks resolved. `path` need not exist.
    fn resolve_path(&self, path: &Path) -> io::Result<(Dir, PathBuf)> {
        let deny_access = |reason| io::Error::new(ErrorKind::PermissionDenied, reason);
        let deny_escape =
            || deny_access("the path leads out of the folder; give one relative to it, without `..`");
        let deny_hidden = || deny_access("names that start with a dot are hidden");
        let root_path = self.path.canonicalize()?;
        let mut resolved_path = root_path.clone();
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::Normal(name) if self.is_accessible(name) => resolved_path.push(name),
                Component::Normal(_) => return Err(deny_hidden()),
                _ => return Err(deny_escape()),
            }
            if resolved_path.is_symlink() {
                // A dangling link gets the same error, so that it does not reveal which outside paths exist.
                let target =
                    resolved_path.canonicalize().ok().filter(|target| target.starts_with(&root_path));
                resolved_path = target.ok_or_else(deny_escape)?;
            }
        }
        let relative_path = resolved_path.strip_prefix(&root_path).map_err(|_| deny_escape())?;
        if !relative_path.iter().all(|name| self.is_accessible(name)) {
            return Err(deny_hidden());
        }
        Ok((Dir::open_ambient_dir(&root_path, ambient_authority())?, relative_path.into()))
    }
}

/// `O_NONBLOCK` keeps a named pipe from blocking. `FollowSymlinks::No` rejects a symlink created after
/// `resolve_path`, which could point to a hidden file.
fn open_child(parent: &Dir, name: impl AsRef<Path>) -> io::Result<File> {
    parent.open_with(
        name,
        OpenOptions::new().read(true).follow(FollowSymlinks::No).custom_flags(libc::O_NONBLOCK),
    )
}

/// If `file` is not a directory, operations on the result fail with `ENOTDIR`.
fn into_dir(file: File) -> Dir {
    Dir::from_std_file(file.into_std())
}
