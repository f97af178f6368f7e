//! Finds the variables, filters and tests that a template uses, from its tokens.
//!
//! MiniJinja's `undeclared_variables` has no spans and skips sliced values, so `steps.a[:3]` would not
//! create a dependency on `a`.

use std::collections::HashSet;

use minijinja::Value;

use super::lexer::{TRIM_MARKERS, Token, tokenize};
use super::syntax::SyntaxError;
use crate::diagnostics::Span;
use crate::limits::MAX_BLOCK_DEPTH;

/// Shadowing one of these would hide a template's dependencies.
const RESERVED_NAMES: [&str; 6] = ["input", "steps", "errors", "doubtful", "run", "null"];
#[rustfmt::skip]
const KEYWORDS: [&str; 14] =
    ["and", "or", "not", "in", "is", "if", "else", "recursive", "true", "false", "none", "True", "False", "None"];
/// A block counts this much toward [`MAX_BLOCK_DEPTH`]. An `elif` needs less stack, and counts 1.
const BLOCK_WEIGHT: usize = 2;

/// A variable and the literal keys that follow it, such as `steps.plan["subjects"][0]`.
#[derive(Clone, Debug)]
pub(crate) struct VariableReference {
    pub name: String,
    /// The span of `name`.
    pub span: Span,
    pub path: Vec<(Value, Span)>,
}

#[derive(Default)]
pub(super) struct ScanResult {
    /// Excludes the template's local variables.
    pub references: Vec<VariableReference>,
    pub filter_spans: Vec<Span>,
    pub test_spans: Vec<Span>,
    /// Set if the source is a single expression, with or without `{{ }}`.
    pub expression_span: Option<Span>,
}

pub(super) fn scan_expression(source: &str) -> Result<ScanResult, SyntaxError> {
    let mut scan = ScanResult { expression_span: Some(0..source.len()), ..ScanResult::default() };
    let (tokens, _) = tokenize(source, 0, None)?;
    scan.add_expression(&tokens, &HashSet::new())?;
    Ok(scan)
}

pub(super) fn scan_template(source: &str) -> Result<ScanResult, SyntaxError> {
    let (mut scan, mut local_names) = (ScanResult::default(), HashSet::new());
    // The weight of each open block, including its `elif`s.
    let mut block_weights: Vec<usize> = Vec::new();
    let (mut offset, mut is_in_raw_block) = (0, false);
    while let Some(tag_start) = source[offset..].find('{').map(|index| offset + index) {
        let content_start = tag_start + 2;
        offset = match source.as_bytes().get(tag_start + 1) {
            Some(b'%') if is_in_raw_block => {
                is_in_raw_block = !source[content_start..]
                    .trim_start_matches(TRIM_MARKERS)
                    .trim_start()
                    .starts_with("endraw");
                content_start
            }
            Some(b'#') if !is_in_raw_block => {
                source[content_start..].find("#}").map_or(source.len(), |index| content_start + index + 2)
            }
            Some(b'{') if !is_in_raw_block => {
                let (tokens, tag_end) = tokenize(source, content_start, Some("}}"))?;
                // Ignore trailing newlines, which a YAML block scalar adds.
                if tag_start == 0
                    && source[..tag_end].ends_with("}}")
                    && source[tag_end..].bytes().all(|byte| byte == b'\n')
                {
                    scan.expression_span = tokens
                        .first()
                        .zip(tokens.last())
                        .map(|(first, last)| first.offset..last.to_span().end);
                }
                scan.add_expression(&tokens, &local_names)?;
                tag_end
            }
            Some(b'%') => {
                let (tokens, tag_end) = tokenize(source, content_start, Some("%}"))?;
                if let Some((keyword, arguments)) = tokens.split_first() {
                    match keyword.text {
                        "raw" => is_in_raw_block = true,
                        "elif" => block_weights.last_mut().into_iter().for_each(|weight| *weight += 1),
                        "set" if arguments.iter().any(|token| token.text == "=") => {}
                        "if" | "for" | "with" | "set" | "filter" | "autoescape" => {
                            block_weights.push(BLOCK_WEIGHT)
                        }
                        other if other.starts_with("end") => drop(block_weights.pop()),
                        _ => {}
                    }
                    if block_weights.iter().sum::<usize>() > MAX_BLOCK_DEPTH {
                        let message = "blocks are nested too deeply here; split the template".to_owned();
                        return Err(SyntaxError { span: keyword.to_span(), message });
                    }
                    scan.add_statement(keyword.text, arguments, &mut local_names)?;
                }
                tag_end
            }
            _ => tag_start + 1,
        };
    }
    Ok(scan)
}

impl ScanResult {
    /// Adds the variables that the statement assigns to `local_names`.
    fn add_statement<'a>(
        &mut self,
        keyword: &str,
        arguments: &[Token<'a>],
        local_names: &mut HashSet<&'a str>,
    ) -> Result<(), SyntaxError> {
        let split_before = |separators: &[&str]| {
            arguments.split_at(
                arguments
                    .iter()
                    .position(|token| separators.contains(&token.text))
                    .unwrap_or(arguments.len()),
            )
        };
        let (targets, mut expression) = match keyword {
            "for" => split_before(&["in"]),
            "set" | "with" => split_before(&["=", "|"]),
            _ => (&[][..], arguments),
        };
        if let ("filter", [filter_name, filter_arguments @ ..]) = (keyword, expression) {
            self.filter_spans.push(filter_name.to_span());
            expression = filter_arguments;
        }
        let additional_targets = expression
            .array_windows()
            .filter(|[_, next]| keyword == "with" && next.text == "=")
            .map(|[target, _]| target);
        for target in targets.iter().chain(additional_targets).filter(|token| token.is_identifier()) {
            if RESERVED_NAMES.contains(&target.text) {
                let message = format!("`{}` cannot be redefined; choose another name", target.text);
                return Err(SyntaxError { span: target.to_span(), message });
            }
            local_names.insert(target.text);
        }
        if keyword == "for" {
            local_names.insert("loop");
        }
        self.add_expression(expression, local_names)
    }

    fn add_expression(
        &mut self,
        tokens: &[Token<'_>],
        local_names: &HashSet<&str>,
    ) -> Result<(), SyntaxError> {
        let get_text = |index: usize| tokens.get(index).map_or("", |token| token.text);
        for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_identifier()) {
            let look_behind = |distance: usize| get_text(index.wrapping_sub(distance));
            let is_test_operator =
                |distance: usize| look_behind(distance) == "is" && look_behind(distance + 1) != ".";
            if look_behind(1) == "." {
                if get_text(index + 1) == "(" && look_behind(2) != "loop" {
                    let message =
                        format!("values have no methods; use a filter, as in `value | {}`", token.text);
                    return Err(SyntaxError { span: token.to_span(), message });
                }
            } else if look_behind(1) == "|" {
                self.filter_spans.push(token.to_span());
            } else if token.text != "not"
                && (is_test_operator(1) || look_behind(1) == "not" && is_test_operator(2))
            {
                self.test_spans.push(token.to_span());
            } else if get_text(index + 1) != "="
                && !KEYWORDS.contains(&token.text)
                && !local_names.contains(token.text)
            {
                self.references.push(VariableReference {
                    name: token.text.to_owned(),
                    span: token.to_span(),
                    path: parse_path(&tokens[index + 1..]),
                });
            }
        }
        Ok(())
    }
}

/// Parses the leading `.name` and `[literal]` accessors of `tokens`.
fn parse_path(mut tokens: &[Token<'_>]) -> Vec<(Value, Span)> {
    let mut path = Vec::new();
    loop {
        let (segment, rest) = match tokens {
            [dot, key, rest @ ..] if dot.text == "." && key.is_identifier() => {
                (Some((Value::from(key.text), key.to_span())), rest)
            }
            [open, key, close, rest @ ..] if open.text == "[" && close.text == "]" => {
                (key.parse_literal(), rest)
            }
            _ => (None, tokens),
        };
        let Some(segment) = segment else { return path };
        path.push(segment);
        tokens = rest;
    }
}
