//! Errors and warnings with positions in a workflow file.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
pub(crate) use hopwise_config::yaml::Span;
use hopwise_config::{suggest_name, truncate_for_message};
use serde::Serialize;

use crate::limits::MAX_DIAGNOSTICS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// 1-based, like `column`. Both are 0 for an error about the whole file.
    pub line: usize,
    pub column: usize,
    /// The highlighted source text.
    pub text: String,
    pub message: String,
    pub help: Option<String>,
    /// The source line before `text`.
    #[serde(skip)]
    line_prefix: String,
    /// The source line after `text`.
    #[serde(skip)]
    line_suffix: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let source_line = format!("{}{}{}", self.line_prefix, self.text, self.line_suffix);
        let group = if self.line == 0 {
            let title = level.primary_title(format!("{}: {}", self.file, self.message));
            annotate_snippets::Group::with_title(title)
        } else {
            let start = self.line_prefix.len();
            let annotation =
                AnnotationKind::Primary.span(start..start + self.text.len()).label(self.help.as_deref());
            let snippet = Snippet::source(&source_line).path(&self.file).line_start(self.line);
            level.primary_title(&self.message).element(snippet.annotation(annotation))
        };
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

/// Displays in the style of rustc, and serializes as an array.
#[derive(Clone, Default, Serialize)]
#[serde(transparent)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub(crate) fn from_file_error(file: &str, message: String) -> Self {
        Self(vec![Diagnostic {
            severity: Severity::Error,
            file: file.to_owned(),
            line: 0,
            column: 0,
            text: String::new(),
            message,
            help: None,
            line_prefix: String::new(),
            line_suffix: String::new(),
        }])
    }

    /// Sorts by position and removes duplicates.
    fn from_unsorted(mut diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.sort_by_key(|diagnostic| (diagnostic.line, diagnostic.column));
        diagnostics.dedup_by(|left, right| {
            (left.line, left.column, &left.message) == (right.line, right.column, &right.message)
        });
        Self(diagnostics)
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl std::error::Error for Diagnostics {}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<_> = self.0.iter().map(Diagnostic::to_string).collect();
        f.write_str(&rendered.join("\n\n"))
    }
}

/// Collects the diagnostics of one file.
#[derive(Clone, Debug)]
pub(crate) struct DiagnosticCollector {
    file: Arc<str>,
    source_text: Arc<str>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl DiagnosticCollector {
    pub fn new(file: &str, source_text: &Arc<str>) -> Self {
        Self {
            file: file.into(),
            source_text: Arc::clone(source_text),
            errors: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn add_error(&mut self, span: &Span, message: impl Into<String>) {
        self.add_diagnostic(Severity::Error, span, message.into(), || None);
    }

    pub fn add_error_with_help(&mut self, span: &Span, message: impl Into<String>, help: impl Into<String>) {
        self.add_diagnostic(Severity::Error, span, message.into(), || Some(help.into()));
    }

    pub fn add_warning(&mut self, span: &Span, message: impl Into<String>, help: &str) {
        self.add_diagnostic(Severity::Warning, span, message.into(), || Some(help.to_owned()));
    }

    /// Adds the error ``unknown CATEGORY `NAME` `` with a suggestion from `valid_names`.
    pub fn add_unknown_name<'a>(
        &mut self,
        span: &Span,
        category: &str,
        name: &str,
        valid_names: impl IntoIterator<Item = &'a str>,
    ) {
        let message = format!("unknown {category} `{}`", truncate_for_message(name));
        self.add_diagnostic(Severity::Error, span, message, || suggest_name(name, valid_names));
    }

    fn add_diagnostic(
        &mut self,
        severity: Severity,
        span: &Span,
        message: String,
        build_help: impl FnOnce() -> Option<String>,
    ) {
        let diagnostics = match severity {
            Severity::Error => &mut self.errors,
            Severity::Warning => &mut self.warnings,
        };
        // Each diagnostic scans the file and the valid names, so the limit also keeps compilation linear.
        if diagnostics.len() == MAX_DIAGNOSTICS {
            return;
        }
        let (preceding_text, remaining_text) =
            self.source_text.split_at_checked(span.start).unwrap_or((&self.source_text, ""));
        let line_prefix = preceding_text.rsplit('\n').next().unwrap_or_default();
        let line_rest = remaining_text.split('\n').next().unwrap_or_default();
        let (text, line_suffix) = line_rest.split_at_checked(span.len()).unwrap_or((line_rest, ""));
        diagnostics.push(Diagnostic {
            severity,
            file: self.file.to_string(),
            line: preceding_text.matches('\n').count() + 1,
            column: line_prefix.chars().count() + 1,
            text: truncate_for_message(text).to_owned(),
            message,
            help: build_help(),
            line_prefix: line_prefix.to_owned(),
            line_suffix: truncate_for_message(line_suffix).to_owned(),
        });
    }

    /// Maps `inner_span`, a span in the parsed `scalar_text`, to a span in the file. Quoting and
    /// indentation shift offsets, but preserve the order of a substring's occurrences.
    pub fn locate_in_scalar(&self, scalar_span: &Span, scalar_text: &str, inner_span: &Span) -> Span {
        let find_span = || {
            let substring = scalar_text.get(inner_span.clone()).filter(|substring| !substring.is_empty())?;
            let occurrence_index = scalar_text[..inner_span.start].matches(substring).count();
            let (offset, _) =
                self.source_text.get(scalar_span.clone())?.match_indices(substring).nth(occurrence_index)?;
            let start = scalar_span.start + offset;
            Some(start..start + substring.len())
        };
        (self.errors.len() < MAX_DIAGNOSTICS).then(find_span).flatten().unwrap_or_else(|| scalar_span.clone())
    }

    /// Returns the errors, or the warnings if there is no error.
    pub fn into_result(self) -> Result<Diagnostics, Diagnostics> {
        if self.errors.is_empty() {
            Ok(Diagnostics::from_unsorted(self.warnings))
        } else {
            Err(Diagnostics::from_unsorted(self.errors))
        }
    }
}
