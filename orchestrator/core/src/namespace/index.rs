//! The index of all retained runs, in admission order. It deduplicates submissions by run id.
//!
//! It is divided into pages, so that a snapshot rewrites only the pages that changed.

use std::ops::Deref;

use hopwise_protocol::SubjectToken;
use indexmap::{IndexMap, map::Slice};
use serde::{Deserialize, Serialize};

use super::IndexEntry;

/// Small in tests, so that a few runs fill several pages.
const MAX_RUNS_PER_PAGE: usize = if cfg!(test) { 3 } else { 4096 };

#[derive(Default)]
pub struct RunIndex {
    entries: IndexMap<SubjectToken, IndexEntry>,
    /// The id of each page, and its exclusive end offset in `entries`.
    page_bounds: Vec<(PageId, usize)>,
}

/// Identifies a page's content, identically on every orchestrator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PageId {
    /// The journal sequence at which one of the page's runs last changed.
    #[serde(rename = "changed")]
    pub modified_sequence: u64,
    #[serde(rename = "number")]
    pub number: u64,
}

impl Deref for RunIndex {
    type Target = IndexMap<SubjectToken, IndexEntry>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl RunIndex {
    pub fn iter_pages(&self) -> impl Iterator<Item = (PageId, &Slice<SubjectToken, IndexEntry>)> {
        let mut start = 0;
        let bounds = self.page_bounds.iter();
        bounds.map(move |&(id, end)| (id, &self.entries[std::mem::replace(&mut start, end)..end]))
    }

    pub(super) fn insert(&mut self, run_id: SubjectToken, entry: IndexEntry, journal_sequence: u64) {
        let (offset, replaced) = self.entries.insert_full(run_id, entry);
        if replaced.is_none() {
            let last_page_start = self.page_bounds.iter().nth_back(1).map_or(0, |&(_, end)| end);
            match self.page_bounds.last_mut() {
                Some((_, end)) if *end - last_page_start < MAX_RUNS_PER_PAGE => *end += 1,
                last_page => {
                    let number = last_page.map_or(0, |(id, _)| id.number + 1);
                    self.page_bounds
                        .push((PageId { modified_sequence: journal_sequence, number }, offset + 1));
                }
            }
        }
        self.mark_page_modified(offset, journal_sequence);
    }

    /// Must be called for every change to a run, or the next snapshot omits the change.
    pub(super) fn mark_modified(&mut self, run_id: &str, journal_sequence: u64) -> Option<&mut IndexEntry> {
        let offset = self.entries.get_index_of(run_id)?;
        self.mark_page_modified(offset, journal_sequence);
        Some(&mut self.entries[offset])
    }

    fn mark_page_modified(&mut self, entry_offset: usize, journal_sequence: u64) {
        let page_index = self.page_bounds.partition_point(|&(_, end)| end <= entry_offset);
        self.page_bounds[page_index].0.modified_sequence = journal_sequence;
    }

    pub(super) fn append_page(&mut self, id: PageId, entries: Vec<(SubjectToken, IndexEntry)>) {
        self.entries.extend(entries);
        self.page_bounds.push((id, self.entries.len()));
    }

    /// Removes the runs that ended before `cutoff`, and merges adjacent pages that then fit in one.
    pub(super) fn remove_expired(&mut self, cutoff: u64, journal_sequence: u64) {
        let mut page_bounds: Vec<(PageId, usize)> = Vec::new();
        let (mut start, mut end) = (0, 0);
        for (id, entries) in self.iter_pages() {
            let retained_count = entries.values().filter(|entry| !entry.is_expired(cutoff)).count();
            if retained_count == 0 {
                continue;
            }
            match page_bounds.last_mut() {
                // Without merging, each old run that is still open would keep a page of its own.
                Some(last_page) if end + retained_count - start <= MAX_RUNS_PER_PAGE => {
                    *last_page =
                        (PageId { modified_sequence: journal_sequence, ..last_page.0 }, end + retained_count);
                }
                _ => {
                    let sequence =
                        if retained_count < entries.len() { journal_sequence } else { id.modified_sequence };
                    page_bounds.push((PageId { modified_sequence: sequence, ..id }, end + retained_count));
                    start = end;
                }
            }
            end += retained_count;
        }
        self.page_bounds = page_bounds;
        self.entries.retain(|_, entry| !entry.is_expired(cutoff));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use hopwise_protocol::views::Status;
    use serde_json::json;

    use super::*;

    fn build_entry(ended_at: Option<u64>) -> IndexEntry {
        serde_json::from_value(json!(["w", null, Status::Running, 1, 0, ended_at, 0, null, 0])).unwrap()
    }

    #[test]
    fn pages_partition_the_entries_merge_on_expiry_and_change_id_with_their_content() {
        for seed in 0..100 {
            let (mut rng, mut index) = (fastrand::Rng::with_seed(seed), RunIndex::default());
            let mut content_by_page_id = BTreeMap::new();
            for sequence in 1..200 {
                let run_id: SubjectToken = rng.u8(..40).to_string().parse().unwrap();
                match rng.u8(..10) {
                    0..5 => index.insert(run_id, build_entry(None), sequence),
                    5..9 => {
                        if let Some(entry) = index.mark_modified(&run_id, sequence) {
                            *entry = build_entry(Some(sequence));
                        }
                    }
                    _ => {
                        index.remove_expired(rng.u64(..sequence), sequence);
                        let sizes: Vec<_> = index.iter_pages().map(|(_, entries)| entries.len()).collect();
                        let is_compact = sizes.windows(2).all(|pair| pair[0] + pair[1] > MAX_RUNS_PER_PAGE);
                        assert!(is_compact, "seed {seed}");
                    }
                }
                assert!(
                    index.iter_pages().flat_map(|(_, entries)| entries.keys()).eq(index.keys()),
                    "seed {seed}"
                );
                for (page_id, entries) in index.iter_pages() {
                    assert!((1..=MAX_RUNS_PER_PAGE).contains(&entries.len()), "seed {seed}");
                    let actual = format!("{entries:?}");
                    let expected = content_by_page_id.entry(page_id).or_insert_with(|| actual.clone());
                    assert_eq!(*expected, actual, "seed {seed}");
                }
            }
        }
    }
}
