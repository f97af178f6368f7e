//! Computations on the dependency graph that the `needs` of sibling steps define. Steps are identified by
//! index.

use std::collections::HashMap;

use super::StepView;

/// The indexes of each step's dependencies. A dependency that is not in `steps` is omitted.
fn list_dependencies(steps: &[StepView]) -> Vec<Vec<usize>> {
    let indexes: HashMap<&str, usize> =
        steps.iter().enumerate().map(|(index, step)| (&*step.name, index)).collect();
    steps
        .iter()
        .map(|step| step.needs.iter().filter_map(|name| indexes.get(&**name).copied()).collect())
        .collect()
}

/// The length of each step's longest dependency chain.
pub fn compute_depths(steps: &[StepView]) -> Vec<usize> {
    let dependencies = list_dependencies(steps);
    let mut dependents = vec![Vec::new(); steps.len()];
    for (step, step_dependencies) in dependencies.iter().enumerate() {
        step_dependencies.iter().for_each(|&dependency| dependents[dependency].push(step));
    }
    let mut unmet_counts: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut ready: Vec<usize> = (0..steps.len()).filter(|&step| unmet_counts[step] == 0).collect();
    let mut depths = vec![0; steps.len()];
    while let Some(step) = ready.pop() {
        for &dependent in &dependents[step] {
            depths[dependent] = depths[dependent].max(depths[step] + 1);
            unmet_counts[dependent] -= 1;
            if unmet_counts[dependent] == 0 {
                ready.push(dependent);
            }
        }
    }
    depths
}

/// The steps that determined the run's duration, in execution order. The path ends at the step that ended
/// last or is still running, and each predecessor is the dependency that ended last.
pub fn find_critical_path(steps: &[StepView]) -> Vec<usize> {
    let (dependencies, depths) = (list_dependencies(steps), compute_depths(steps));
    // A step of zero duration ends at the same time as its dependency, so depth breaks the tie.
    let get_end_key = |&step: &usize| (steps[step].ended_at.unwrap_or(u64::MAX), depths[step]);
    let was_reached = |&step: &usize| steps[step].started_at.or(steps[step].ended_at).is_some();
    let last = (0..steps.len()).filter(was_reached).max_by_key(get_end_key);
    let find_predecessor =
        |&step: &usize| dependencies[step].iter().copied().filter(was_reached).max_by_key(get_end_key);
    let mut path: Vec<usize> = std::iter::successors(last, find_predecessor).take(steps.len()).collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::views::UsageView;

    fn build_step(name: &str, needs: &[&str], started: Option<u64>, ended: Option<u64>) -> StepView {
        let step = json!({
            "name": name, "path": name, "kind": "tool", "state": "running", "needs": needs, "started": started,
            "ended": ended, "usage": UsageView::default(), "unsafe_calls": false, "children": [], "counts": [],
        });
        serde_json::from_value(step).unwrap()
    }

    #[test]
    fn depth_is_the_longest_chain_regardless_of_file_order() {
        let steps = [("d", &["a", "c"][..]), ("c", &["b"]), ("a", &[]), ("b", &["a", "omitted"]), ("e", &[])];
        assert_eq!(
            compute_depths(&steps.map(|(name, needs)| build_step(name, needs, None, None))),
            [3, 2, 0, 1, 0]
        );
    }

    #[test]
    fn the_critical_path_follows_the_dependency_that_ended_last() {
        for (rule, slow_ended, join, expected) in [
            ("the slower branch", Some(9), (Some(9), Some(12)), vec![1, 3, 0]),
            ("a step of zero duration", Some(9), (Some(9), Some(9)), vec![1, 3, 0]),
            ("a step that is still running", None, (None, None), vec![1, 3]),
        ] {
            let steps = [
                build_step("join", &["fast", "slow"], join.0, join.1),
                build_step("first", &[], Some(0), Some(1)),
                build_step("fast", &["first"], Some(1), Some(2)),
                build_step("slow", &["first"], Some(1), slow_ended),
            ];
            assert_eq!(find_critical_path(&steps), expected, "{rule}");
        }
        assert!(find_critical_path(&[build_step("pending", &[], None, None)]).is_empty());
    }
}
