//! A run as a tree: its steps by dependency depth, each with its children.

use hopwise_protocol::views::{self, COORDINATION_WARNING_THRESHOLD, RunView, StepState, StepView};

use super::{
    format::{
        format_cost, format_elapsed, format_list, format_percent, format_usage, format_variant, indent_lines,
        mark_upper_bound, truncate_to_line,
    },
    table::Table,
};

const MAX_INDENT_DEPTH: usize = 8;
const MAX_NOTE_CHARACTERS: usize = 70;

pub fn get_state_symbol(state: StepState) -> char {
    match state {
        StepState::Pending => '·',
        StepState::Running => '▸',
        StepState::Waiting => '…',
        StepState::Succeeded => '✓',
        StepState::Reused => '=',
        StepState::Skipped => '-',
        StepState::Failed => '✗',
        StepState::Halted => '■',
    }
}

/// The text output of `hopwise show`.
pub fn format_run(view: &RunView) -> String {
    let summary = &view.summary;
    let mut text = format!(
        "Run {} of {} (version {}): {}, {}\n",
        summary.id,
        summary.workflow,
        view.version,
        summary.status.as_str(),
        format_elapsed(Some(summary.started_at), summary.ended_at),
    );
    if !view.steps.is_empty() {
        text += &format!("\n{}\n", build_step_table(&view.steps));
    }
    let mut add_field = |name: &str, value: String| {
        if !value.is_empty() {
            text += &format!("{name}: {}\n", indent_lines(&value, "  ").trim());
        }
    };
    let path = views::find_critical_path(&view.steps).into_iter().map(|index| &view.steps[index]);
    let path = path.map(|step| format!("{} ({})", step.name, format_elapsed(step.started_at, step.ended_at)));
    add_field("Critical path", path.collect::<Vec<_>>().join(" → "));
    add_field("Usage", format_usage(&view.usage));
    for (model, usage) in &view.usage_by_model {
        add_field(&format!("  model {model}"), format_usage(usage));
    }
    if view.usage.sum_tokens() > 0 {
        let warning =
            format_coordination_warning(view.coordination_share).map(|warning| format!(" ({warning})"));
        add_field(
            "Coordination",
            format_percent(view.coordination_share) + " of tokens" + &warning.unwrap_or_default(),
        );
    }
    add_field("Batch", summary.batch.clone().unwrap_or_default());
    for reason in &view.waiting_for {
        add_field("Waiting", reason.clone());
    }
    if let Some(result) = &view.result {
        result.warnings.iter().for_each(|warning| add_field("Warning", warning.clone()));
        if let Some(reason) = &result.reason {
            add_field(
                &format!("Ended with {reason}"),
                result.message.clone().unwrap_or_else(|| "no message".into()),
            );
        }
    }
    text
}

pub fn format_coordination_warning(share: f64) -> Option<String> {
    (share > COORDINATION_WARNING_THRESHOLD).then(|| {
        format!("above {}; fewer agents may do as well", format_percent(COORDINATION_WARNING_THRESHOLD))
    })
}

pub fn build_step_table(steps: &[StepView]) -> Table {
    let mut table = Table::new(&["STEP", "STATE", "BY", "TRIES", "TIME", "TOKENS", "COST", "NOTE"]);
    let mut by_depth: Vec<_> = views::compute_depths(steps).into_iter().zip(steps).collect();
    by_depth.sort_by_key(|(depth, _)| *depth);
    for (depth, step) in by_depth {
        // Without the limit, a long chain's rows would exceed the terminal's width.
        let indent = "  ".repeat(depth.min(MAX_INDENT_DEPTH));
        add_step_rows(&mut table, step, &indent, &indent);
    }
    table
}

fn add_step_rows(table: &mut Table, step: &StepView, row_prefix: &str, child_prefix: &str) {
    let format_nonzero = |count: u64| if count == 0 { String::new() } else { count.to_string() };
    table.add_row([
        format!("{row_prefix}{} {}", get_state_symbol(step.state), step.name),
        format_variant(&step.state),
        step.task.as_ref().map_or(&step.kind, |task| &task.name).clone(),
        format_nonzero(step.task.as_ref().map_or(0, |task| task.attempt_count.into())),
        format_elapsed(step.started_at, step.ended_at),
        mark_upper_bound(format_nonzero(step.usage.sum_tokens()), step.usage.estimated.is_some()),
        mark_upper_bound(format_cost(step.usage.cost_usd), step.usage.estimated.is_some()),
        truncate_to_line(&format_step_note(step), MAX_NOTE_CHARACTERS),
    ]);
    let hidden_count = count_children(step).saturating_sub(step.children.len());
    for (index, child) in step.children.iter().enumerate() {
        let (branch, continuation) =
            if index + 1 == step.children.len() && hidden_count == 0 { ('└', ' ') } else { ('├', '│') };
        add_step_rows(
            table,
            child,
            &format!("{child_prefix}{branch} "),
            &format!("{child_prefix}{continuation} "),
        );
    }
    if hidden_count > 0 && !step.children.is_empty() {
        table.add_row([format!("{child_prefix}└ {hidden_count} more")]);
    }
}

fn count_children(step: &StepView) -> usize {
    step.child_counts.iter().map(|(_, count)| count).sum()
}

/// The step's error, or else its note, or else its children's counts by state.
pub fn format_step_note(step: &StepView) -> String {
    let format_counts = || {
        let counts = step
            .child_counts
            .iter()
            .filter(|_| step.kind == "for_each" || count_children(step) > step.children.len());
        format_list(counts.map(|(state, count)| format!("{count} {}", format_variant(state))))
    };
    step.error.clone().or_else(|| step.status_text.clone()).unwrap_or_else(format_counts)
}

#[cfg(test)]
mod tests {
    use hopwise_protocol::wire;

    use super::*;

    fn create_step(name: &str, needs: &[&str]) -> StepView {
        let step = serde_json::json!({
            "name": name, "path": name, "kind": "value", "state": "succeeded", "needs": needs,
            "started": 0, "ended": 5, "usage": views::UsageView::default(),
            "unsafe_calls": false, "children": [], "counts": [],
        });
        serde_json::from_str(&step.to_string()).unwrap()
    }

    #[test]
    fn a_step_with_estimated_usage_shows_an_upper_bound() {
        let usage =
            wire::Usage { output_tokens: 8222, estimated_output_tokens: 8192, ..wire::Usage::default() };
        let table = build_step_table(&[StepView {
            usage: views::UsageView::new(&usage, 0),
            ..create_step("write", &[])
        }]);
        assert!(table.to_string().ends_with("5ms   ≤8222\n"), "{table}");
    }

    #[test]
    fn steps_are_sorted_by_depth_and_followed_by_their_children() {
        let for_each_step = StepView {
            kind: "for_each".into(),
            children: vec![StepView {
                state: StepState::Failed,
                error: Some("no\ndata".into()),
                ..create_step("[7]", &[])
            }],
            child_counts: vec![(StepState::Succeeded, 9), (StepState::Failed, 1)],
            ..create_step("each", &["plan"])
        };
        let expected = "\
STEP         STATE      BY        TRIES  TIME  TOKENS  COST  NOTE
✓ plan       succeeded  value            5ms
  ✓ each     succeeded  for_each         5ms                 9 succeeded, 1 failed
  ├ ✗ [7]    failed     value            5ms                 no data
  └ 9 more
    ✓ write  succeeded  value            5ms
";
        assert_eq!(
            build_step_table(&[create_step("write", &["each"]), for_each_step, create_step("plan", &[])])
                .to_string(),
            expected
        );
    }
}
