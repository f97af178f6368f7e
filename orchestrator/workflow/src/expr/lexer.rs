//! Tokenizes expressions, and rejects those whose nesting could overflow the stack in MiniJinja's parser.

use minijinja::Value;

use super::syntax::SyntaxError;
use crate::diagnostics::Span;
use crate::limits::{MAX_BRACKET_DEPTH, MAX_OPERATOR_DEPTH};

/// Whitespace control, as in `{{-` and `+%}`.
pub(super) const TRIM_MARKERS: [char; 2] = ['-', '+'];

pub(super) struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    pub fn to_span(&self) -> Span {
        self.offset..self.offset + self.text.len()
    }

    pub fn is_identifier(&self) -> bool {
        self.text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
    }

    /// Parses an unsigned integer or a string without escapes. The span excludes the quotes.
    pub fn parse_literal(&self) -> Option<(Value, Span)> {
        if let Ok(integer) = self.text.parse::<u64>() {
            return Some((integer.into(), self.to_span()));
        }
        let content = self.text.strip_circumfix(['"', '\''], ['"', '\''])?;
        (!content.contains('\\')).then(|| (content.into(), self.offset + 1..self.to_span().end - 1))
    }
}

/// Returns the tokens from `offset` to `end_delimiter` or the end of `source`, and the offset after that.
pub(super) fn tokenize<'a>(
    source: &'a str,
    mut offset: usize,
    end_delimiter: Option<&str>,
) -> Result<(Vec<Token<'a>>, usize), SyntaxError> {
    if end_delimiter.is_some() && source[offset..].starts_with(TRIM_MARKERS) {
        offset += 1;
    }
    let mut tokens = Vec::new();
    // Per bracket level, the operators since the last comma. Their sum bounds the syntax tree's depth.
    let mut operator_counts = vec![0];
    // Per bracket level, the highest operator count before the last comma.
    let mut max_operator_counts = vec![0];
    loop {
        let rest = source[offset..].trim_start();
        offset = source.len() - rest.len();
        let Some(first_char) = rest.chars().next() else { return Ok((tokens, offset)) };
        let level = operator_counts.len() - 1;
        if level == 0
            && let Some(after_delimiter) =
                end_delimiter.and_then(|delimiter| rest.trim_prefix(TRIM_MARKERS).strip_prefix(delimiter))
        {
            return Ok((tokens, source.len() - after_delimiter.len()));
        }
        let token = Token { text: &rest[..measure_token(rest, first_char)], offset };
        offset += token.text.len();
        match token.text {
            "(" | "[" | "{" => {
                operator_counts[level] += 1;
                operator_counts.push(0);
                max_operator_counts.push(0);
            }
            ")" | "]" | "}" if level > 0 => {
                let nested_count = operator_counts.pop().max(max_operator_counts.pop()).unwrap_or(0);
                operator_counts[level - 1] += nested_count;
            }
            "," => {
                max_operator_counts[level] =
                    max_operator_counts[level].max(std::mem::take(&mut operator_counts[level]));
            }
            "not" | "and" | "or" | "if" | "is" | "in" => operator_counts[level] += 1,
            _ if first_char.is_alphanumeric() || matches!(first_char, '_' | '"' | '\'') => {}
            _ => operator_counts[level] += 1,
        }
        if operator_counts.len() > MAX_BRACKET_DEPTH
            || operator_counts.iter().sum::<usize>() > MAX_OPERATOR_DEPTH
        {
            let message = format!(
                "an expression can chain at most {MAX_OPERATOR_DEPTH} operators and nest {MAX_BRACKET_DEPTH} brackets; \
                 split it over `value` steps"
            );
            return Err(SyntaxError { span: token.to_span(), message });
        }
        tokens.push(token);
    }
}

/// The byte length of the token at the start of `text`, which begins with `first_char`.
fn measure_token(text: &str, first_char: char) -> usize {
    let is_word_char = |character: char| character.is_ascii_alphanumeric() || character == '_';
    match first_char {
        '"' | '\'' => {
            let mut is_escaped = false;
            let is_closing_quote = |character: char| {
                let is_closing = character == first_char && !is_escaped;
                is_escaped = character == '\\' && !is_escaped;
                is_closing
            };
            text[1..].find(is_closing_quote).map_or(text.len(), |content_length| content_length + 2)
        }
        _ if is_word_char(first_char) => {
            text.find(|character| !is_word_char(character)).unwrap_or(text.len())
        }
        '=' | '!' | '<' | '>' if text[1..].starts_with('=') => 2,
        _ => first_char.len_utf8(),
    }
}
