//! Regular expressions whose matching is charged to the meter.

use std::sync::{Arc, OnceLock};

use fancy_regex::{Expr, Regex, RegexBuilder};
use jsonschema_regex::{RepeatedClass, Search};

use crate::meter::{self, Interruption};

/// The engine does not report its steps, so a match is retried at each limit and charged for it.
const BACKTRACK_LIMITS: [usize; 5] = [32, 512, 8_192, 131_072, 1_000_000];
/// Up to this many automaton states, the charge for reading a string also covers matching it.
const STATES_PER_UNIT: u64 = 64;
/// A backtracking step costs one unit per this many scanned bytes.
const SCANNED_BYTES_PER_UNIT: u64 = 8;

pub(crate) struct Pattern {
    pub source: Arc<str>,
    /// In the engine's syntax.
    translated_source: String,
    /// For `^x{m,n}$`, which is matched by counting.
    repeated_class: Option<RepeatedClass>,
    state_count: u64,
    can_backtrack: bool,
    /// Whether one backtracking step can scan the rest of the text.
    has_unbounded_scan: bool,
    /// Whether a loop can evaluate a lookaround at each position without backtracking.
    repeats_lookaround: bool,
    /// One for each of [`BACKTRACK_LIMITS`], compiled on first use.
    engines: [OnceLock<Option<Regex>>; BACKTRACK_LIMITS.len()],
}

impl Pattern {
    /// `None` if `source` is not a valid ECMA-262 pattern.
    pub fn parse(source: &str) -> Option<Self> {
        let translated_source = jsonschema_regex::to_rust_regex(source).ok()?;
        let (repeated_class, translated_source) =
            match jsonschema_regex::search_form(source, &translated_source) {
                Some(Search::RepeatedClass(class)) => (Some(class), translated_source.into_owned()),
                Some(Search::Collapsed(collapsed)) => (None, collapsed),
                None => (None, translated_source.into_owned()),
            };
        let tree = Expr::parse_tree(&translated_source).ok()?.expr;
        let has_repeat = |with_backtracking: bool| {
            tree.has_descendant_or_self(|node| {
                matches!(node, Expr::Repeat { child, hi, .. } if *hi > 1 && needs_backtracking(child) == with_backtracking)
            })
        };
        Some(Self {
            source: source.into(),
            state_count: if repeated_class.is_some() { 1 } else { count_states(&tree) },
            can_backtrack: needs_backtracking(&tree),
            has_unbounded_scan: has_repeat(false),
            repeats_lookaround: has_repeat(true),
            engines: Default::default(),
            repeated_class,
            translated_source,
        })
    }

    /// Whether a match can cost more than reading its text.
    pub fn is_expensive(&self) -> bool {
        self.can_backtrack || self.state_count > STATES_PER_UNIT
    }

    pub fn is_match(&self, text: &str) -> bool {
        if let Some(class) = &self.repeated_class {
            return class.is_match(text);
        }
        for (engine, limit) in self.engines.iter().zip(BACKTRACK_LIMITS) {
            if !meter::try_charge(self.estimate_units(text.len() as u64, limit as u64)) {
                break;
            }
            let engine = engine.get_or_init(|| {
                RegexBuilder::new(&self.translated_source).backtrack_limit(limit).build().ok()
            });
            if let Some(Ok(is_match)) = engine.as_ref().map(|engine| engine.is_match(text)) {
                return is_match;
            }
        }
        meter::interrupt(Interruption::Pattern(Arc::clone(&self.source)))
    }

    fn estimate_units(&self, text_length: u64, backtrack_limit: u64) -> u64 {
        let automaton_units = text_length.saturating_mul(self.state_count) / STATES_PER_UNIT;
        if !self.can_backtrack {
            return automaton_units;
        }
        let step_count = backtrack_limit + if self.repeats_lookaround { text_length } else { 0 };
        let step_units = 1 + if self.has_unbounded_scan { text_length / SCANNED_BYTES_PER_UNIT } else { 0 };
        automaton_units.saturating_add(step_count * step_units)
    }
}

fn needs_backtracking(tree: &Expr) -> bool {
    tree.has_descendant_or_self(|node| {
        !matches!(
            node,
            Expr::Empty
                | Expr::Any { .. }
                | Expr::Assertion(_)
                | Expr::Literal { .. }
                | Expr::Delegate { .. }
                | Expr::Concat(_)
                | Expr::Alt(_)
                | Expr::Group(_)
                | Expr::Repeat { .. }
        )
    })
}

/// The size of the pattern with its counted repetitions expanded.
fn count_states(tree: &Expr) -> u64 {
    let child_states = tree.children_iter().map(count_states).fold(0, u64::saturating_add).max(1);
    match *tree {
        Expr::Repeat { lo, hi: usize::MAX, .. } => child_states.saturating_mul(lo.max(1) as u64),
        Expr::Repeat { hi, .. } => child_states.saturating_mul(hi as u64),
        _ => child_states,
    }
}
