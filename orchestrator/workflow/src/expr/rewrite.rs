//! Rewrites operators as calls, since MiniJinja has no hook for them and folds constants unchecked.
//!
//! | Source | Rewritten |
//! |---|---|
//! | `a < b` | `a is __compare('<', b)` |
//! | `a < b < c` | `a is __compare('<', b, true) and 0\|__saved_operand is __compare('<', c)` |
//! | `a + b` | `a \|__calculate('+', b)` |
//! | `-a` | `(a\|__negate)` |
//! | `0.12345678901234567890` | `('0.12345678901234567890'\|float)` |
//!
//! Each operand is still evaluated at most once, and stays on its line for error messages.

use minijinja::Error;
use minijinja::machinery::ast::{BinOpKind, Expr, Stmt, UnaryOpKind};
use minijinja::machinery::{Token, tokenize};

use super::syntax::{
    SyntaxTree, build_syntax, find_operator, get_span, is_comparison, list_children, split_statement,
};
use crate::diagnostics::Span;
use crate::limits::MAX_REWRITTEN_BRACKET_DEPTH;
use crate::number;

pub(super) const COMPARISON_TEST: &str = "__compare";
pub(super) const SAVED_OPERAND_FILTER: &str = "__saved_operand";
pub(super) const ARITHMETIC_FILTER: &str = "__calculate";
pub(super) const NEGATION_FILTER: &str = "__negate";

/// `None` if the result would nest more than [`MAX_REWRITTEN_BRACKET_DEPTH`] levels.
pub(super) fn rewrite_operators(source: &str, is_expression: bool) -> Result<Option<String>, Error> {
    let mut rewriter = Rewriter { source, copied_length: 0, output: String::new() };
    match SyntaxTree::parse(source, is_expression)? {
        SyntaxTree::Expression(expression) => rewriter.visit_expression(&expression),
        SyntaxTree::Template(template) => rewriter.visit_statement(&template),
    }
    rewriter.insert_text(source.len(), "");
    Ok(Some(rewriter.output).filter(|output| !is_too_deep(output, is_expression)))
}

fn is_too_deep(source: &str, is_expression: bool) -> bool {
    let mut depth = 0;
    tokenize(source, is_expression, build_syntax()).map_while(Result::ok).any(|(token, _)| {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            _ => {}
        }
        depth > MAX_REWRITTEN_BRACKET_DEPTH
    })
}

/// Copies `source` to `output` with edits, which must be applied in source order.
struct Rewriter<'s> {
    source: &'s str,
    copied_length: usize,
    output: String,
}

impl Rewriter<'_> {
    fn replace_span(&mut self, span: Span, text: &str) {
        self.output.extend([&self.source[self.copied_length..span.start], text]);
        self.output.extend(self.source[span.clone()].matches('\n'));
        self.copied_length = span.end;
    }

    fn insert_text(&mut self, offset: usize, text: &str) {
        self.replace_span(offset..offset, text);
    }

    fn visit_statement(&mut self, statement: &Stmt<'_>) {
        let (expressions, body) = split_statement(statement);
        expressions.into_iter().for_each(|expression| self.visit_expression(expression));
        body.into_iter().for_each(|statement| self.visit_statement(statement));
    }

    fn visit_expression(&mut self, expression: &Expr<'_>) {
        let span = get_span(expression);
        match expression {
            _ if is_comparison(expression) => self.rewrite_comparison(expression),
            Expr::BinOp(node)
                if !matches!(node.op, BinOpKind::ScAnd | BinOpKind::ScOr | BinOpKind::Concat) =>
            {
                self.visit_left_operand(&node.left);
                let (operator, operator_span) = find_operator(self.source, &node.left);
                self.replace_span(operator_span, &format!(" |{ARITHMETIC_FILTER}('{operator}', "));
                self.visit_expression(&node.right);
                self.insert_text(span.end, ")");
            }
            Expr::UnaryOp(node) if matches!(node.op, UnaryOpKind::Neg) => {
                self.insert_text(span.start, "(");
                self.rewrite_negation(expression);
                self.insert_text(span.end, ")");
            }
            // A chain becomes a conjunction, which `not` would otherwise split.
            Expr::UnaryOp(node) if matches!(node.expr, Expr::Compare(_)) => {
                self.insert_text(span.start + "not".len(), " (");
                self.visit_expression(&node.expr);
                self.insert_text(span.end, ")");
            }
            Expr::Const(node) if node.value.is_number() && !node.value.is_integer() => {
                let digits = self.source[span.clone()].replace('_', "");
                if number::parse_lossless_float(&digits).is_none() {
                    self.replace_span(span, &format!("('{digits}'|float)"));
                }
            }
            _ => list_children(expression).into_iter().for_each(|child| self.visit_expression(child)),
        }
    }

    /// `~` is the only operator that is not rewritten and has lower precedence than a call, so it needs brackets.
    fn visit_left_operand(&mut self, operand: &Expr<'_>) {
        if matches!(operand, Expr::BinOp(node) if matches!(node.op, BinOpKind::Concat)) {
            self.insert_text(get_span(operand).start, "(");
            self.visit_expression(operand);
            self.insert_text(get_span(operand).end, ")");
        } else {
            self.visit_expression(operand);
        }
    }

    fn rewrite_comparison(&mut self, comparison: &Expr<'_>) {
        let operands = list_children(comparison);
        self.visit_left_operand(operands[0]);
        for (index, [left, right]) in operands.array_windows().enumerate() {
            let (operator, span) = find_operator(self.source, left);
            let link =
                if index == 0 { String::new() } else { format!(", true) and 0|{SAVED_OPERAND_FILTER}") };
            self.replace_span(span, &format!("{link} is {COMPARISON_TEST}('{operator}', "));
            self.visit_expression(right);
        }
        self.insert_text(get_span(comparison).end, ")");
    }

    /// Repeated signs share one pair of parentheses, so that they add no nesting.
    fn rewrite_negation(&mut self, expression: &Expr<'_>) {
        match expression {
            Expr::UnaryOp(node) if matches!(node.op, UnaryOpKind::Neg) => {
                let span = get_span(expression);
                self.replace_span(span.start..span.start + 1, "");
                self.rewrite_negation(&node.expr);
                self.insert_text(span.end, &format!(" |{NEGATION_FILTER}"));
            }
            operand => self.visit_expression(operand),
        }
    }
}
