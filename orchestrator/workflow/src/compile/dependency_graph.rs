//! The dependency graph of the top-level steps.

use hopwise_config::yaml::{Key, Node};

use crate::diagnostics::DiagnosticCollector;
use crate::step::Step;

const MAX_LISTED_CYCLE_STEPS: usize = 12;

/// Computes each step's `dependents` from `needs`.
pub(super) fn link_dependents(steps: &mut [Step]) {
    for index in 0..steps.len() {
        for dependency_index in steps[index].needs.clone() {
            steps[dependency_index].dependents.push(index);
        }
    }
}

/// `step_entries` has the YAML entry of each of `steps`.
pub(super) fn report_cycles(
    steps: &[Step],
    step_entries: &[(Key, Node)],
    diagnostics: &mut DiagnosticCollector,
) {
    let is_blocked = find_blocked_steps(steps);
    // Every blocked step has a blocked dependency, so following those always leads to a cycle.
    let mut is_visited = vec![false; steps.len()];
    for start_index in (0..steps.len()).filter(|&index| is_blocked[index]) {
        let (mut path, mut index) = (Vec::new(), start_index);
        while !std::mem::replace(&mut is_visited[index], true) {
            path.push(index);
            index = steps[index]
                .needs
                .iter()
                .copied()
                .find(|&dependency| is_blocked[dependency])
                .unwrap_or(index);
        }
        if let Some(cycle_start) = path.iter().position(|&path_index| path_index == index) {
            diagnostics.add_error_with_help(
                &step_entries[index].0.span,
                format!("steps have a dependency cycle: {}", format_cycle(steps, &path[cycle_start..])),
                "to repeat work, use `review`, `handoffs`, or `for_each` with `previous`",
            );
        }
    }
}

/// For each step, whether a topological sort (Kahn's algorithm) fails to reach it.
fn find_blocked_steps(steps: &[Step]) -> Vec<bool> {
    let mut in_degrees: Vec<_> = steps.iter().map(|step| step.needs.len()).collect();
    let mut ready_indexes: Vec<_> = (0..steps.len()).filter(|&index| in_degrees[index] == 0).collect();
    while let Some(index) = ready_indexes.pop() {
        for &dependent_index in &steps[index].dependents {
            in_degrees[dependent_index] -= 1;
            if in_degrees[dependent_index] == 0 {
                ready_indexes.push(dependent_index);
            }
        }
    }
    in_degrees.into_iter().map(|in_degree| in_degree > 0).collect()
}

fn format_cycle(steps: &[Step], cycle: &[usize]) -> String {
    let mut names: Vec<_> =
        cycle.iter().take(MAX_LISTED_CYCLE_STEPS).map(|&index| steps[index].name.as_str()).collect();
    if cycle.len() > MAX_LISTED_CYCLE_STEPS {
        names.push("...");
    }
    names.push(names[0]);
    names.join(" -> ")
}
