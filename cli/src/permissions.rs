//! File permissions that protect tokens and the local stack's data from other users.

use std::{
    fs::{File, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::Path,
};

use anyhow::{Context, Result, bail};

use crate::terminal::print_stderr;

const GROUP_AND_OTHER_BITS: u32 = 0o077;

fn restrict_to_owner(file: &File) -> io::Result<()> {
    match file.metadata()?.mode() {
        mode if mode & GROUP_AND_OTHER_BITS == 0 => Ok(()),
        mode => file.set_permissions(Permissions::from_mode(mode & !GROUP_AND_OTHER_BITS)),
    }
}

/// Call it before printing a token, because `> dev.log` creates a world-readable file.
pub fn restrict_stdout() {
    let restrict_file = || {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        if stdout.metadata()?.is_file() { restrict_to_owner(&stdout) } else { Ok(()) }
    };
    if let Err(error) = restrict_file() {
        print_stderr(format!(
            "warning: other users may read the token in stdout's file, whose mode cannot be changed: {error}. \
             Set HOPWISE_UI_TOKEN, which is never printed."
        ));
    }
}

/// Fails for another user's directory, whose owner could replace the token and the server's address.
pub fn restrict_directory(path: &Path) -> Result<()> {
    let describe_failure = || format!("cannot check the owner of {}", path.display());
    let directory = File::open(path).with_context(describe_failure)?;
    let owner = directory.metadata()?.uid();
    // Some mounted file systems report one fixed owner for every file, including a new one.
    if owner != rustix::process::geteuid().as_raw()
        && owner != tempfile::tempfile_in(path).with_context(describe_failure)?.metadata()?.uid()
    {
        bail!(
            "{} belongs to another user (uid {owner}); run this command as that user, or in another directory",
            path.display()
        );
    }
    if let Err(error) = restrict_to_owner(&directory) {
        print_stderr(format!(
            "warning: other users may read {}, whose mode cannot be changed: {error}. \
             Use a file system that supports permissions.",
            path.display()
        ));
    }
    Ok(())
}
