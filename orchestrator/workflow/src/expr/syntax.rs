//! Parses expressions with MiniJinja, and traverses the syntax tree in source order.

use minijinja::Error;
use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, Stmt};
use minijinja::syntax::SyntaxConfig;

use crate::diagnostics::Span;

pub(super) const TEMPLATE_NAME: &str = "template";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SyntaxError {
    /// Relative to the template's source.
    pub span: Span,
    pub message: String,
}

impl SyntaxError {
    /// `offset` is the start of the text that MiniJinja parsed.
    pub(super) fn from_minijinja(error: &Error, offset: usize) -> Self {
        Self {
            span: error.range().map_or(0..0, |span| span.start + offset..span.end + offset),
            message: format!("syntax error: {}", error.detail().unwrap_or("expected an expression")),
        }
    }
}

pub(super) fn build_syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the default delimiters are valid")
}

pub(crate) enum SyntaxTree<'s> {
    Expression(Expr<'s>),
    Template(Stmt<'s>),
}

impl<'s> SyntaxTree<'s> {
    pub fn parse(source: &'s str, is_expression: bool) -> Result<Self, Error> {
        if is_expression {
            minijinja::machinery::parse_expr(source).map(Self::Expression)
        } else {
            minijinja::machinery::parse(source, TEMPLATE_NAME, build_syntax()).map(Self::Template)
        }
    }
}

/// The expressions in a statement's own tag, without assignment targets, and the statements in its body.
pub(crate) fn split_statement<'t, 's>(statement: &'t Stmt<'s>) -> (Vec<&'t Expr<'s>>, Vec<&'t Stmt<'s>>) {
    match statement {
        Stmt::Template(node) => (vec![], node.children.iter().collect()),
        Stmt::EmitExpr(node) => (vec![&node.expr], vec![]),
        Stmt::EmitRaw(_) => (vec![], vec![]),
        Stmt::ForLoop(node) => (
            [&node.iter].into_iter().chain(&node.filter_expr).collect(),
            node.body.iter().chain(&node.else_body).collect(),
        ),
        Stmt::IfCond(node) => (vec![&node.expr], node.true_body.iter().chain(&node.false_body).collect()),
        Stmt::WithBlock(node) => {
            (node.assignments.iter().map(|(_, value)| value).collect(), node.body.iter().collect())
        }
        Stmt::Set(node) => (vec![&node.expr], vec![]),
        Stmt::SetBlock(node) => (node.filter.iter().collect(), node.body.iter().collect()),
        Stmt::AutoEscape(node) => (vec![&node.enabled], node.body.iter().collect()),
        Stmt::FilterBlock(node) => (vec![&node.filter], node.body.iter().collect()),
        Stmt::Do(node) => (list_operands_and_arguments(Some(&node.call.expr), &node.call.args), vec![]),
    }
}

pub(crate) fn list_children<'t, 's>(expression: &'t Expr<'s>) -> Vec<&'t Expr<'s>> {
    match expression {
        Expr::Var(_) | Expr::Const(_) => vec![],
        Expr::Slice(node) => {
            [&node.expr].into_iter().chain(&node.start).chain(&node.stop).chain(&node.step).collect()
        }
        Expr::UnaryOp(node) => vec![&node.expr],
        Expr::BinOp(node) => vec![&node.left, &node.right],
        Expr::Compare(node) => {
            [&node.expr].into_iter().chain(node.ops.iter().map(|link| &link.expr)).collect()
        }
        Expr::IfExpr(node) => {
            [&node.true_expr, &node.test_expr].into_iter().chain(&node.false_expr).collect()
        }
        Expr::Filter(node) => list_operands_and_arguments(node.expr.as_ref(), &node.args),
        Expr::Test(node) => list_operands_and_arguments(Some(&node.expr), &node.args),
        Expr::Call(node) => list_operands_and_arguments(Some(&node.expr), &node.args),
        Expr::GetAttr(node) => vec![&node.expr],
        Expr::GetItem(node) => vec![&node.expr, &node.subscript_expr],
        Expr::List(node) => node.items.iter().collect(),
        Expr::Tuple(node) => node.items.iter().collect(),
        Expr::Map(node) => node.keys.iter().zip(&node.values).flat_map(<[_; 2]>::from).collect(),
    }
}

fn list_operands_and_arguments<'t, 's>(
    operand: Option<&'t Expr<'s>>,
    arguments: &'t [CallArg<'s>],
) -> Vec<&'t Expr<'s>> {
    let values = arguments.iter().map(|argument| match argument {
        CallArg::Pos(value)
        | CallArg::Kwarg(_, value)
        | CallArg::PosSplat(value)
        | CallArg::KwargSplat(value) => value,
    });
    operand.into_iter().chain(values).collect()
}

/// Whether `expression` is one comparison or a chain of them. Its children are then the operands.
pub(crate) fn is_comparison(expression: &Expr<'_>) -> bool {
    use BinOpKind::{Eq, Gt, Gte, In, Lt, Lte, Ne};
    match expression {
        Expr::BinOp(node) => matches!(node.op, Eq | Ne | Lt | Lte | Gt | Gte | In),
        other => matches!(other, Expr::Compare(_)),
    }
}

/// The end is exact. The start is exact for a literal, an arithmetic operator, `~`, `-` and `not`.
pub(crate) fn get_span(expression: &Expr<'_>) -> Span {
    let span = expression.span();
    span.start_offset as usize..span.end_offset as usize
}

/// The comparison or arithmetic operator that follows `left_operand`, and its span.
pub(crate) fn find_operator(source: &str, left_operand: &Expr<'_>) -> (&'static str, Span) {
    // An operator precedes its prefixes, so the first match is the longest.
    const OPERATORS: [&str; 15] =
        ["==", "!=", "<=", ">=", "<", ">", "in", "not", "+", "-", "**", "*", "//", "/", "%"];
    let rest = source[get_span(left_operand).end..]
        .trim_start_matches(|character: char| character.is_whitespace() || character == ')');
    let start = source.len() - rest.len();
    match OPERATORS
        .into_iter()
        .find(|operator| rest.starts_with(operator))
        .expect("the parser read an operator here")
    {
        "not" => {
            ("not in", start..start + rest.find("in").expect("`in` follows a binary `not`") + "in".len())
        }
        operator => (operator, start..start + operator.len()),
    }
}
