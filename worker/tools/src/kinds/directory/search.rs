//! Case-insensitive substring search in a directory tree.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hopwise_http::memory::Reservation;
use serde_json::{Value, json};

use super::root::RootDirectory;
use super::text_file::read_text;

const MAX_MATCHES: usize = 200;
const MAX_SKIPPED_FILES: usize = 200;
const MAX_SNIPPET_CHARS: usize = 400;

/// Reports unreadable files in `skipped`, so that an empty `matches` is not misleading.
pub(super) fn search_files(
    root: &RootDirectory,
    start_path: &Path,
    query: &str,
    deadline: Instant,
    reservation: &Reservation,
) -> io::Result<Value> {
    root.open_path(start_path)?;
    let query = query.to_lowercase();
    let (mut matches, mut skipped) = (Vec::new(), Vec::new());
    let mut pending_paths = vec![(PathBuf::from(start_path), false)];
    while let Some((path, is_symlink)) = pending_paths.pop()
        && matches.len() <= MAX_MATCHES
    {
        // The call has timed out, and a blocking task cannot be cancelled from outside.
        if Instant::now() > deadline + reservation.get_wait_time() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let result = root.open_path(&path).and_then(|file| {
            if !file.metadata()?.is_dir() {
                matches.extend(
                    find_matches(&path, &read_text(file, reservation)?, &query).take(MAX_MATCHES + 1),
                );
            } else if !is_symlink {
                // A symlinked directory is searched at its real path, because following links could loop.
                let entries = root.read_entries(file)?.into_iter().rev();
                pending_paths.extend(entries.map(|entry| (path.join(entry.name), entry.is_symlink)));
            }
            Ok(())
        });
        reservation.release();
        if let Err(error) = result
            && skipped.len() < MAX_SKIPPED_FILES
        {
            skipped.push(format!("{}: {error}", path.display()));
        }
    }
    let has_more = matches.len() > MAX_MATCHES;
    matches.truncate(MAX_MATCHES);
    Ok(json!({"matches": matches, "more": has_more, "skipped": skipped}))
}

fn find_matches(path: &Path, text: &str, query: &str) -> impl Iterator<Item = Value> {
    text.lines().zip(1_u64..).filter_map(move |(line, line_number)| {
        let snippet = extract_snippet(line, query)?;
        Some(json!({"path": path.to_string_lossy(), "line": line_number, "text": snippet}))
    })
}

/// Returns up to `MAX_SNIPPET_CHARS` characters of `line` around the lowercase `query`, if it occurs.
fn extract_snippet(line: &str, query: &str) -> Option<String> {
    let lowercase_line = line.to_lowercase();
    let match_index = lowercase_line[..lowercase_line.find(query)?].chars().count();
    let max_start_index = line.chars().count().saturating_sub(MAX_SNIPPET_CHARS);
    let start_index = match_index.saturating_sub(MAX_SNIPPET_CHARS / 2).min(max_start_index);
    Some(line.chars().skip(start_index).take(MAX_SNIPPET_CHARS).collect())
}
