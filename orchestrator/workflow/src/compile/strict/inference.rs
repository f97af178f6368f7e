//! Infers the types of expressions, and collects their ordering comparisons.

use std::collections::{HashMap, HashSet};

use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, Filter, Stmt, UnaryOpKind};
use serde_json::Value as Json;

use super::schema_types::{PathSegment, TypeSet, find_types};
use crate::diagnostics::Span;
use crate::expr::ORDERING_TESTS;
use crate::expr::syntax::{SyntaxTree, find_operator, is_comparison, list_children, split_statement};
use crate::expr::types::ValueType;

/// Identifies a value by the address of its root schema and its path in an instance of that schema.
pub(super) type SchemaLocation = (*const Json, Vec<PathSegment>);

/// The compile-time type of an expression.
#[derive(Clone, Default)]
pub(super) enum InferredType<'w> {
    #[default]
    Unknown,
    /// Determined by the expression, without a schema.
    Exact(ValueType),
    Declared(&'w Json, Vec<PathSegment>),
    ListOf(Box<Self>),
    /// The variable `steps`, with the type of each step's output.
    Steps(&'w HashMap<&'w str, Self>),
}

impl<'w> InferredType<'w> {
    pub fn list_possible_types(&self) -> TypeSet {
        match self {
            Self::Unknown | Self::Steps(_) => None,
            Self::Exact(value_type) => Some([*value_type].into()),
            Self::Declared(schema, path) => find_types(schema, path),
            Self::ListOf(_) => Some([ValueType::List].into()),
        }
    }

    pub fn get_schema_location(&self) -> Option<SchemaLocation> {
        let Self::Declared(schema, path) = self else { return None };
        Some((std::ptr::from_ref(*schema), path.clone()))
    }

    pub fn get_item(self) -> Self {
        self.get_child(PathSegment::Item)
    }

    fn get_child(self, segment: PathSegment) -> Self {
        match (self, segment) {
            (Self::Declared(schema, mut path), segment) => {
                path.push(segment);
                Self::Declared(schema, path)
            }
            (Self::ListOf(item), PathSegment::Item) => *item,
            (Self::Steps(outputs), PathSegment::Property(name)) => {
                outputs.get(&*name).cloned().unwrap_or_default()
            }
            _ => Self::Unknown,
        }
    }

    /// `attribute` is a dotted path, as in `map(attribute=...)`.
    fn get_attribute(self, attribute: &str) -> Self {
        attribute.split('.').fold(self, |inferred, key| match key.parse::<usize>() {
            Ok(_) => inferred.get_item(),
            Err(_) => inferred.get_child(PathSegment::Property(key.to_owned())),
        })
    }
}

/// For a filter such as `sort`, both operands are the sort key.
pub(super) struct OrderingComparison<'w> {
    pub span: Span,
    pub operands: [InferredType<'w>; 2],
}

/// The values that some expression tests. Comparisons of these values are assumed to be guarded.
#[derive(Default)]
pub(super) struct Guards {
    /// Operands of a type test such as `is number`.
    pub type_tested: HashSet<SchemaLocation>,
    /// Operands of any test or equality comparison, and conditions.
    pub value_tested: HashSet<SchemaLocation>,
}

pub(super) struct TypeInference<'a, 'w> {
    pub source: &'a str,
    pub variables: HashMap<String, InferredType<'w>>,
    pub guards: &'a mut Guards,
    pub comparisons: Vec<OrderingComparison<'w>>,
}

impl<'w> TypeInference<'_, 'w> {
    /// Returns the type of the result. Skips a source with a syntax error.
    pub fn infer_source(&mut self, is_expression: bool) -> InferredType<'w> {
        match SyntaxTree::parse(self.source, is_expression) {
            Ok(SyntaxTree::Expression(expression)) => return self.infer_type(&expression),
            Ok(SyntaxTree::Template(template)) => self.visit_statement(&template),
            Err(_) => {}
        }
        InferredType::Unknown
    }

    fn visit_statement(&mut self, statement: &Stmt<'_>) {
        let (expressions, body) = split_statement(statement);
        let mut expressions = expressions.into_iter();
        let targets = match statement {
            Stmt::ForLoop(node) => {
                let item = expressions.next().map_or_default(|list| self.infer_type(list).get_item());
                self.bind_target(&node.target, item);
                vec![&node.target]
            }
            Stmt::WithBlock(node) => {
                node.assignments
                    .iter()
                    .for_each(|(target, _)| self.bind_target(target, InferredType::Unknown));
                vec![]
            }
            Stmt::Set(node) => vec![&node.target],
            Stmt::SetBlock(node) => vec![&node.target],
            _ => vec![],
        };
        for expression in expressions {
            let inferred = self.infer_type(expression);
            if matches!(statement, Stmt::IfCond(_) | Stmt::ForLoop(_)) {
                self.record_guard(&inferred, "");
            }
        }
        body.into_iter().for_each(|statement| self.visit_statement(statement));
        // An assignment can be conditional, and a loop variable goes out of scope.
        targets.into_iter().for_each(|target| self.bind_target(target, InferredType::Unknown));
    }

    fn bind_target(&mut self, target: &Expr<'_>, inferred: InferredType<'w>) {
        match target {
            Expr::Var(variable) => drop(self.variables.insert(variable.id.to_owned(), inferred)),
            _ => list_children(target)
                .into_iter()
                .for_each(|child| self.bind_target(child, InferredType::Unknown)),
        }
    }

    fn infer_type(&mut self, expression: &Expr<'_>) -> InferredType<'w> {
        let children = list_children(expression);
        let mut child_types = Vec::new();
        for child in &children {
            child_types.push(self.infer_type(child));
        }
        self.combine_types(expression, &children, child_types)
    }

    /// Separate from the recursion, to keep its stack frames small.
    fn combine_types(
        &mut self,
        expression: &Expr<'_>,
        children: &[&Expr<'_>],
        child_types: Vec<InferredType<'w>>,
    ) -> InferredType<'w> {
        let first_type = child_types.first().cloned().unwrap_or_default();
        match expression {
            _ if is_comparison(expression) => {
                for (left, operands) in children.iter().zip(child_types.array_windows()) {
                    let (operator, span) = find_operator(self.source, left);
                    self.record_test(operator, span, operands.clone());
                }
                InferredType::Exact(ValueType::Boolean)
            }
            Expr::Test(node) => {
                let span = locate_name(node.name, expression);
                self.record_test(
                    node.name,
                    span,
                    [first_type, child_types.get(1).cloned().unwrap_or_default()],
                );
                InferredType::Exact(ValueType::Boolean)
            }
            Expr::Var(variable) => self.variables.get(variable.id).cloned().unwrap_or_default(),
            Expr::Const(constant) => InferredType::Exact(ValueType::from_value(&constant.value)),
            Expr::GetAttr(node) => first_type.get_child(PathSegment::Property(node.name.to_owned())),
            Expr::GetItem(node) => match (as_string_literal(&node.subscript_expr), &child_types[1]) {
                (Some(name), _) => first_type.get_child(PathSegment::Property(name.to_owned())),
                (None, InferredType::Exact(ValueType::Number)) => first_type.get_item(),
                _ => InferredType::Unknown,
            },
            Expr::UnaryOp(node) if matches!(node.op, UnaryOpKind::Neg) => {
                InferredType::Exact(ValueType::Number)
            }
            Expr::UnaryOp(_) => {
                self.record_guard(&first_type, "");
                InferredType::Exact(ValueType::Boolean)
            }
            Expr::BinOp(node) => match node.op {
                BinOpKind::ScAnd | BinOpKind::ScOr => {
                    child_types.iter().for_each(|inferred| self.record_guard(inferred, ""));
                    InferredType::Unknown
                }
                BinOpKind::Concat => InferredType::Exact(ValueType::Text),
                // `+` and `*` also accept strings and lists.
                BinOpKind::Add | BinOpKind::Mul
                    if child_types.iter().any(|inferred| {
                        inferred.list_possible_types() != Some([ValueType::Number].into())
                    }) =>
                {
                    InferredType::Unknown
                }
                _ => InferredType::Exact(ValueType::Number),
            },
            Expr::IfExpr(_) => {
                self.record_guard(&child_types[1], "");
                InferredType::Unknown
            }
            Expr::Filter(node) if node.expr.is_some() => {
                self.infer_filter(node, locate_name(node.name, expression), &child_types)
            }
            Expr::List(_) | Expr::Tuple(_) => InferredType::Exact(ValueType::List),
            Expr::Map(_) => InferredType::Exact(ValueType::Map),
            _ => InferredType::Unknown,
        }
    }

    /// `child_types` has the type of the filter's operand, then those of its arguments.
    fn infer_filter(
        &mut self,
        filter: &Filter<'_>,
        span: Span,
        child_types: &[InferredType<'w>],
    ) -> InferredType<'w> {
        let get_positional = |index: usize| match filter.args.get(index) {
            Some(CallArg::Pos(value)) => Some(as_string_literal(value)),
            _ => None,
        };
        let named_attribute = filter.args.iter().find_map(|argument| match argument {
            CallArg::Kwarg("attribute", value) => Some(as_string_literal(value)),
            _ => None,
        });
        let item = child_types[0].clone().get_item();
        // The outer option is whether the argument is given, and the inner whether it is a literal.
        let get_key = |attribute: Option<Option<&str>>| match attribute {
            None => item.clone(),
            Some(literal) => literal.map_or_default(|attribute| item.clone().get_attribute(attribute)),
        };
        match filter.name {
            "sort" | "min" | "max" | "groupby" => {
                let key = get_key(named_attribute.or(get_positional(0)));
                self.comparisons.push(OrderingComparison { span, operands: [key.clone(), key] });
            }
            "select" | "reject" | "selectattr" | "rejectattr" => {
                let test_index = usize::from(filter.name.ends_with("attr"));
                let key = get_key(get_positional(0).filter(|_| test_index == 1));
                let argument = child_types.get(test_index + 2).cloned().unwrap_or_default();
                self.record_test(
                    get_positional(test_index).flatten().unwrap_or_default(),
                    span,
                    [key, argument],
                );
            }
            // With a second argument, `default` also replaces null.
            "default" | "d" if filter.args.len() > 1 => self.record_guard(&child_types[0], ""),
            _ => {}
        }
        match filter.name {
            "abs" | "count" | "length" | "round" => InferredType::Exact(ValueType::Number),
            "float" | "int" if filter.args.is_empty() => InferredType::Exact(ValueType::Number),
            "capitalize" | "format" | "join" | "lower" | "replace" | "string" | "title" | "tojson"
            | "trim" | "upper" => InferredType::Exact(ValueType::Text),
            "default" | "d" => child_types[0].clone(),
            "first" | "last" | "min" | "max" => item,
            "list" | "reject" | "rejectattr" | "select" | "selectattr" | "sort" | "unique" => {
                InferredType::ListOf(item.into())
            }
            "map" if named_attribute.is_some() => InferredType::ListOf(get_key(named_attribute).into()),
            _ => InferredType::Unknown,
        }
    }

    /// `name` is a test or an operator.
    fn record_test(&mut self, name: &str, span: Span, operands: [InferredType<'w>; 2]) {
        if ORDERING_TESTS.iter().any(|(test, _)| *test == name) {
            self.comparisons.push(OrderingComparison { span, operands });
        } else {
            operands.iter().for_each(|operand| self.record_guard(operand, name));
        }
    }

    fn record_guard(&mut self, inferred: &InferredType<'w>, test: &str) {
        if ["boolean", "float", "int", "integer", "mapping", "number", "sequence", "string"].contains(&test) {
            self.guards.type_tested.extend(inferred.get_schema_location());
        }
        if !matches!(test, "defined" | "undefined") {
            self.guards.value_tested.extend(inferred.get_schema_location());
        }
    }
}

/// The span of a filter or a test starts at its name.
fn locate_name(name: &str, call: &Expr<'_>) -> Span {
    let start = call.span().start_offset as usize;
    start..start + name.len()
}

fn as_string_literal<'e>(expression: &'e Expr<'_>) -> Option<&'e str> {
    let Expr::Const(constant) = expression else { return None };
    constant.value.as_str()
}
