//! A versioned key-value store, and the operations on it.

use std::{collections::BTreeMap, sync::Arc};

use hopwise_citations::Citation;
use hopwise_protocol::SubjectToken;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::run::Json;

const MAX_ENTRIES: usize = 10_000;
/// A search scans the whole store.
const MAX_STORE_BYTES: usize = 16 << 20;
const MAX_SEARCH_RESULTS: usize = 20;
const MAX_QUERY_WORDS: usize = 32;

/// The entries of one store under one scope key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MemoryStore {
    #[serde(rename = "entries")]
    entries: BTreeMap<String, MemoryEntry>,
    /// The total size of the values.
    #[serde(rename = "bytes")]
    size_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryEntry {
    #[serde(rename = "value")]
    pub value: Json,
    /// Starts at 1.
    #[serde(rename = "version")]
    pub version: u64,
    /// The name of the agent that wrote it.
    #[serde(rename = "by")]
    pub author: String,
    #[serde(rename = "run")]
    pub run_id: SubjectToken,
    #[serde(rename = "time")]
    pub written_at: u64,
    /// The citations in `value` that a tool or an input supplied.
    #[serde(rename = "evidence", default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Citation>,
}

#[derive(Debug)]
pub enum MemoryOperation {
    Read { key: String },
    Search { query: String },
    Write { key: String, entry: MemoryEntry },
}

pub struct MemoryOutput {
    /// The tool result for the agent.
    pub result: Value,
    /// The evidence of the entries in `result`.
    pub evidence: Vec<Citation>,
}

/// The model receives these messages as tool errors, so their wording is fixed.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error(
        "conflict: {author} has written version {version} of {key:?}, and nothing was changed; \
         read it, merge your change, and write with that version"
    )]
    VersionConflict { key: String, author: String, version: u64 },
    #[error("conflict: there is no entry {key:?}; write it with version 0")]
    MissingEntry { key: String },
    #[error(
        "the memory is full at {} entries or {} MiB; overwrite an entry instead",
        MAX_ENTRIES,
        MAX_STORE_BYTES >> 20
    )]
    Full,
}

impl MemoryOperation {
    /// Executes the operation on `stores[store_key]`. Only a write creates that store, or copies it if a
    /// snapshot references it.
    pub fn execute_in(
        self,
        stores: &mut BTreeMap<String, Arc<MemoryStore>>,
        store_key: &str,
    ) -> Result<MemoryOutput, MemoryError> {
        let empty_store = MemoryStore::default();
        let store = stores.get(store_key).map_or(&empty_store, Arc::as_ref);
        let mut evidence = Vec::new();
        let result = match self {
            Self::Read { key } => store.read_entry(&key, &mut evidence),
            Self::Search { query } => return Ok(store.search(&query)),
            Self::Write { key, entry } => {
                Arc::make_mut(stores.entry(store_key.into()).or_default()).write_entry(key, entry)?
            }
        };
        Ok(MemoryOutput { result, evidence })
    }
}

impl MemoryStore {
    pub fn search(&self, query: &str) -> MemoryOutput {
        let mut evidence = Vec::new();
        MemoryOutput { result: self.search_entries(query, &mut evidence), evidence }
    }

    /// Allows 512 bytes for the key and the metadata of each entry.
    pub fn get_size_bytes(&self) -> usize {
        self.size_bytes + self.entries.len() * 512
    }

    fn read_entry(&self, key: &str, evidence: &mut Vec<Citation>) -> Value {
        let Some(entry) = self.entries.get(key) else {
            return json!({ "key": key, "found": false, "version": 0 });
        };
        evidence.extend_from_slice(&entry.evidence);
        let value: Value = entry.value.decode().unwrap_or_default();
        json!({ "key": key, "value": value, "version": entry.version, "by": entry.author, "run": entry.run_id })
    }

    /// Ranks entries by the number of query words that they contain, and then by recency.
    fn search_entries(&self, query: &str, evidence: &mut Vec<Citation>) -> Value {
        let query = query.to_lowercase();
        let words =
            query.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.take(MAX_QUERY_WORDS));
        let compute_score = |key: &str, entry: &MemoryEntry| {
            if words.is_empty() {
                return 1;
            }
            let text = format!("{key} {}", entry.value.as_str()).to_lowercase();
            words.iter().filter(|word| text.contains(**word)).count()
        };
        let scored =
            self.entries.iter().map(|(key, entry)| (compute_score(key, entry), entry.written_at, key));
        let mut matches = Vec::from_iter(scored.filter(|(score, ..)| *score > 0));
        matches.sort_unstable_by(|left, right| right.cmp(left));
        let top_matches = matches.iter().take(MAX_SEARCH_RESULTS);
        let entries = Vec::from_iter(top_matches.map(|(.., key)| self.read_entry(key, evidence)));
        json!({ "entries": entries, "total": matches.len() })
    }

    /// Succeeds only if `entry.version` is one greater than the stored version.
    fn write_entry(&mut self, key: String, entry: MemoryEntry) -> Result<Value, MemoryError> {
        let current = self.entries.get(&key);
        match current {
            Some(current) if current.version + 1 != entry.version => {
                let (author, version) = (current.author.clone(), current.version);
                return Err(MemoryError::VersionConflict { key, author, version });
            }
            None if entry.version != 1 => return Err(MemoryError::MissingEntry { key }),
            _ => {}
        }
        let replaced_bytes = current.map_or(0, |current| current.value.as_str().len());
        let size_bytes = self.size_bytes + entry.value.as_str().len() - replaced_bytes;
        if (current.is_none() && self.entries.len() >= MAX_ENTRIES) || size_bytes > MAX_STORE_BYTES {
            return Err(MemoryError::Full);
        }
        self.size_bytes = size_bytes;
        let result = json!({ "key": key, "version": entry.version });
        self.entries.insert(key, entry);
        Ok(result)
    }
}
