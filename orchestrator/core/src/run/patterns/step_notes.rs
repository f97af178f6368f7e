//! The per-step data behind the `errors` and `doubtful` variables.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use hopwise_citations::Citation;
use hopwise_workflow::{Value, meter, parse_json};
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::run::{
    NodeId, Run,
    size::{measure_citations, measure_texts},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(expecting = "struct Notes")]
pub struct StepNotes {
    /// The failure that `on_failure` handled.
    #[serde(rename = "error")]
    error: Option<String>,
    /// The handled failures of a `for_each` step, by item index.
    #[serde(rename = "item_errors")]
    item_errors: BTreeMap<usize, String>,
    /// Items removed from the output for invalid citations. A set of JSON texts, so that a revised draft
    /// does not list an item twice.
    #[serde(rename = "doubtful")]
    doubtful_items: IndexSet<String>,
    /// Only for a reused step that called a model: the valid citations in its output.
    #[serde(rename = "evidence", default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<BTreeSet<Citation>>,
    /// Caches [`Self::get_size_bytes`].
    #[serde(skip)]
    size_bytes: OnceLock<usize>,
}

impl StepNotes {
    pub(in crate::run) fn get_size_bytes(&self) -> usize {
        *self.size_bytes.get_or_init(|| {
            measure_texts(self.error.iter().chain(self.item_errors.values()).chain(&self.doubtful_items))
                + measure_citations(self.evidence.iter().flatten())
        })
    }

    /// Keeps the cached size current, because measuring again for each item would take quadratic time.
    fn update_size(&mut self, added: Option<&String>, removed: Option<&String>) {
        if let Some(size_bytes) = self.size_bytes.get_mut() {
            *size_bytes = *size_bytes + measure_texts(added) - measure_texts(removed);
        }
    }

    pub(in crate::run) fn build_errors_value(&self) -> Value {
        meter::charge(meter::measure_json(self.get_size_bytes()));
        if self.item_errors.is_empty() {
            return self.error.clone().into();
        }
        let to_value = |(&index, error): (&usize, &String)| {
            Value::from_pairs([("index", Value::from(index)), ("error", error.into())])
        };
        self.item_errors.iter().map(to_value).collect()
    }

    pub(in crate::run) fn iter_doubtful_items(&self) -> impl Iterator<Item = Value> {
        meter::charge(meter::measure_json(self.get_size_bytes()));
        self.doubtful_items.iter().filter_map(|item| parse_json(item).ok())
    }
}

/// Returns the notes of the top-level step that contains `node`, and the index of the outermost `for_each`
/// item that contains it within that step.
fn get_or_create_notes(run: &mut Run, node: NodeId) -> (&mut StepNotes, Option<usize>) {
    let scope = run[node].scope;
    let (mut step_index, mut item_index) = (0, None);
    for ancestor in run.iter_ancestors(node).take_while(|&ancestor| ancestor != scope) {
        step_index = run[ancestor].step_index;
        item_index = run[ancestor].item_index.or(item_index);
    }
    (Arc::make_mut(&mut run[scope].as_scope_mut().step_notes).entry(step_index).or_default(), item_index)
}

pub fn record_error(run: &mut Run, node: NodeId, error: String) {
    let (notes, item_index) = get_or_create_notes(run, node);
    notes.update_size(Some(&error), None);
    let replaced_error = match item_index {
        Some(item_index) => notes.item_errors.insert(item_index, error),
        None => notes.error.replace(error),
    };
    notes.update_size(None, replaced_error.as_ref());
}

/// Removes the errors of items that are about to run again.
pub fn clear_item_errors(run: &mut Run, node: NodeId, item_indices: &[usize]) {
    if !run[run[node].scope].as_scope().step_notes.is_empty()
        && let (notes, None) = get_or_create_notes(run, node)
    {
        for item_index in item_indices {
            let removed_error = notes.item_errors.remove(item_index);
            notes.update_size(None, removed_error.as_ref());
        }
    }
}

pub fn record_doubtful_items(run: &mut Run, node: NodeId, items_json: &str) {
    let items: Vec<&RawValue> = serde_json::from_str(items_json).unwrap_or_default();
    for item in items.iter().map(|item| item.get().to_owned()) {
        let (notes, _) = get_or_create_notes(run, node);
        if !notes.doubtful_items.contains(&item) {
            notes.update_size(Some(&item), None);
            notes.doubtful_items.insert(item);
        }
    }
}
