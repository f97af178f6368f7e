//! The tests that run the simulation or reuse its journals.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{catch_unwind, resume_unwind},
    ptr,
    sync::Arc,
};

use serde_json::json;

use super::{
    simulator::Simulator,
    snapshot::{Snapshot, encode_page},
};
use crate::namespace::{Effect, NamespaceState, OutboxMessage};

const DEFAULT_SEED_COUNT: u64 = 60;

/// The invariants are vacuous unless the default seeds reach each of these cases.
const REQUIRED_COVERAGE: &[&str] = &[
    "payment succeeded",
    "delegation succeeded",
    "review succeeded",
    "task_failed",
    "cancelled",
    "deadline",
    "hop_limit",
    "token_limit",
    "cost_limit",
    "cancelled call",
    "concurrency limit reached",
    "failed step resolved",
    "unknown outcome resolved",
    "rejected submission resolved",
    "resolve refused",
    "resolve of a removed dead letter",
    "unknown_workflow",
    "invalid_input",
    "malformed",
    "duplicate submission entry",
    "repeated id",
    "id_conflict",
    "admission restarted a deadline",
    "admission kept a deadline",
    "run expired",
    "open run retained",
    "run retained by a dead letter",
    "expired id reused",
    "expired result republished",
    "report succeeded",
    "duplicate or late tick",
    "tick of a replaced version",
];

const REQUIRED_CONSTRAINED_COVERAGE: &[&str] = &[
    "payment succeeded",
    "delegation succeeded",
    "review succeeded",
    "cancelled",
    "deadline",
    "continuation",
    "command continued",
    "run evicted",
    "stale eviction ignored",
    "restore",
    "quarantined",
];

#[test]
fn invariants_hold_under_fault_injection() {
    run_seeds(Simulator::run_seed, DEFAULT_SEED_COUNT, REQUIRED_COVERAGE);
}

#[test]
fn invariants_hold_with_continuations_eviction_and_quarantine() {
    run_seeds(Simulator::run_constrained_seed, DEFAULT_SEED_COUNT / 3, REQUIRED_CONSTRAINED_COVERAGE);
}

/// `HOPWISE_SEEDS=10000` runs more seeds, and `HOPWISE_SEED=7` only that one.
fn run_seeds(run_seed: fn(u64) -> Simulator, default_count: u64, required_coverage: &[&str]) {
    let read_variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = match read_variable("HOPWISE_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..read_variable("HOPWISE_SEEDS").unwrap_or(default_count),
    };
    let mut coverage = BTreeMap::<String, usize>::new();
    for seed in seeds.clone() {
        let simulator = catch_unwind(|| run_seed(seed)).unwrap_or_else(|panic| {
            eprintln!("the simulation failed with HOPWISE_SEED={seed}");
            resume_unwind(panic)
        });
        for (case, count) in simulator.checker.coverage {
            *coverage.entry(case).or_default() += count;
        }
    }
    println!("{coverage:#?}");
    if seeds.count() >= default_count as usize {
        let missing = Vec::from_iter(required_coverage.iter().filter(|case| !coverage.contains_key(**case)));
        assert!(missing.is_empty(), "no seed reached {missing:?}");
    }
}

#[test]
fn a_panic_fails_only_its_own_run() {
    let mut state = NamespaceState::default();
    let mut journal = Simulator::run_seed(0).journal.into_iter();
    while BTreeSet::from_iter(state.list_in_flight_dispatches().into_iter().map(|key| key.run_id)).len() < 2 {
        journal.next().unwrap().apply_to(&mut state);
    }
    // A run without `versions` panics when it looks up its workflow.
    let corrupted_id = state.list_in_flight_dispatches().remove(0).run_id;
    let mut snapshot = Snapshot::from_state(&state);
    snapshot.edit_runs(|run| {
        if run["identity"]["id"] == *corrupted_id {
            run["versions"] = json!({});
        }
    });
    let mut state = snapshot.to_state();
    let mut reasons = BTreeMap::new();
    for message in journal {
        for effect in message.apply_to(&mut state) {
            if let Effect::OutboxEnqueued(outbox_id) = effect
                && let OutboxMessage::Result(result) = &state.shared.outbox[&outbox_id]
            {
                reasons.entry(result.run.clone()).or_insert(result.reason.clone());
            }
        }
    }
    assert_eq!(reasons.remove(&corrupted_id), Some(Some("internal_error".into())));
    assert!(!reasons.is_empty());
    assert!(reasons.values().all(|reason| reason.as_deref() != Some("internal_error")), "{reasons:?}");
}

#[test]
fn snapshot_pages_are_immutable_and_share_unchanged_tasks_with_the_state() {
    let (mut state, mut shared_task_count) = (NamespaceState::default(), 0);
    for message in Simulator::run_seed(0).journal {
        let (pages, previous_runs) = (state.build_snapshot_pages(|_| true), state.runs.clone());
        let expected: Vec<_> = pages.iter().map(encode_page).collect();
        message.apply_to(&mut state);
        assert_eq!(pages.iter().map(encode_page).collect::<Vec<_>>(), expected);
        for (id, previous) in &previous_runs {
            if let Some(changed) = state.runs.get(id).filter(|run| !Arc::ptr_eq(run, previous)) {
                let task_pairs = previous.iter_tasks().zip(changed.iter_tasks());
                shared_task_count += task_pairs.filter(|((_, old), (_, new))| ptr::eq(*old, *new)).count();
            }
        }
    }
    assert!(shared_task_count > 0);
}
