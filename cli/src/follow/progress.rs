//! A run's progress on stderr: a redrawn tree on a terminal, and otherwise one line per state change.

use std::collections::HashMap;

use console::{Term, truncate_str};
use hopwise_protocol::views::{RunView, StepState};

use crate::terminal::{
    format::{format_elapsed, format_list, format_variant, truncate_to_line},
    print_stderr,
    tree::{build_step_table, format_step_note, get_state_symbol},
};

const MAX_NOTE_CHARACTERS: usize = 200;

pub struct ProgressDisplay {
    terminal: Term,
    drawn_line_count: usize,
    /// The state and attempt count last printed for each step path.
    printed_states: HashMap<String, (StepState, u32)>,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        Self { terminal: Term::stderr(), drawn_line_count: 0, printed_states: HashMap::new() }
    }

    pub fn update(&mut self, view: &RunView) {
        if !self.terminal.is_term() {
            return self.print_changes(view);
        }
        // `clear` cannot erase a line that has wrapped or scrolled off the screen.
        let (height, width) = self.terminal.size();
        let max_line_count = usize::from(height).saturating_sub(2);
        let max_width = usize::from(width).saturating_sub(1);
        let table = build_step_table(&view.steps).to_string();
        let finished_count =
            table.lines().skip(1).take_while(|line| line.trim_start().starts_with(['✓', '='])).count();
        let skipped_count = finished_count.min(table.lines().count().saturating_sub(max_line_count));
        let lines = table.lines().take(1).chain(table.lines().skip(1 + skipped_count)).take(max_line_count);
        let lines: Vec<_> = lines.map(|line| truncate_str(line, max_width, "…")).collect();
        self.clear();
        print_stderr(lines.join("\n"));
        self.drawn_line_count = lines.len();
    }

    /// Prints `view` untruncated. Later updates do not erase it.
    pub fn print_permanently(&mut self, view: &RunView) {
        self.clear();
        if !self.terminal.is_term() {
            self.print_changes(view);
        } else if !view.steps.is_empty() {
            print_stderr(build_step_table(&view.steps));
        }
    }

    pub fn clear(&mut self) {
        // A failed write to stderr cannot be reported.
        let _ = self.terminal.clear_last_lines(std::mem::take(&mut self.drawn_line_count));
    }

    fn print_changes(&mut self, view: &RunView) {
        let mut steps: Vec<_> = view.steps.iter().filter(|step| step.state != StepState::Pending).collect();
        steps.sort_by_key(|step| (step.ended_at.unwrap_or(u64::MAX), step.started_at));
        for step in steps {
            let state = (step.state, step.task.as_ref().map_or(0, |task| task.attempt_count));
            if self.printed_states.insert(step.path.clone(), state) != Some(state) {
                let details = [
                    format_variant(&step.state),
                    step.ended_at.map_or_default(|ended| format_elapsed(step.started_at, Some(ended))),
                    truncate_to_line(&format_step_note(step), MAX_NOTE_CHARACTERS),
                ];
                let details = format_list(details.iter().filter(|detail| !detail.is_empty()));
                print_stderr(format!("{} {}: {details}", get_state_symbol(step.state), step.name));
            }
        }
    }
}
