//! Golden test of every name that Hopwise stores. A renamed field would otherwise reset to its default
//! when a snapshot is loaded, with no error.

use std::collections::BTreeSet;

use hopwise_protocol::{Namespace, StreamKind, SubjectToken};
use hopwise_tests::{paths, prelude::*};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Field, GenericArgument, Ident, Item, Lit, Meta, PathArguments, Token, Type};

use crate::sources::{Crate, is_test_only, parse_workspace, read_workspace_file};

const GOLDEN_FILE: &str = "tests/fixtures/stored-names.txt";

/// In these packages, every module-level type that derives `Serialize` and `Deserialize` is stored as JSON.
/// In any other, the stored types are those in `GOLDEN_FILE` and the types that they contain.
const FULLY_STORED_PACKAGES: [&str; 4] =
    ["hopwise-citations", "hopwise-core", "hopwise-worker", "hopwise-workflow"];

/// The arguments of each attribute with this name, such as `default` in `#[serde(default)]`.
fn parse_arguments(attributes: &[Attribute], name: &str) -> Vec<Meta> {
    let matching = attributes.iter().filter(|attribute| attribute.path().is_ident(name));
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    matching
        .flat_map(|attribute| attribute.parse_args_with(parser).expect("valid attribute syntax"))
        .collect()
}

fn has_argument(attributes: &[Attribute], name: &str, expected: &[&str]) -> bool {
    let arguments = parse_arguments(attributes, name);
    arguments.iter().any(|argument| expected.iter().any(|expected| argument.path().is_ident(expected)))
}

fn get_explicit_name(attributes: &[Attribute], identifier: &Ident) -> Result<String> {
    let name = parse_arguments(attributes, "serde").into_iter().find_map(|argument| match argument {
        Meta::NameValue(pair) if pair.path.is_ident("rename") => match pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(name), .. }) => Some(name.value()),
            _ => None,
        },
        _ => None,
    });
    name.with_context(|| format!("`{identifier}` is stored, so it needs `#[serde(rename = \"...\")]`"))
}

fn list_field_names<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Result<Vec<String>> {
    let stored =
        fields.into_iter().filter(|field| !has_argument(&field.attrs, "serde", &["skip", "flatten"]));
    stored.filter_map(|field| Some(get_explicit_name(&field.attrs, field.ident.as_ref()?))).collect()
}

/// Returns the golden line of a serialized type. It omits the type's Rust name, which is free to change.
fn describe_type(item: &Item) -> Result<Option<String>> {
    let is_serialized = |attributes: &[Attribute]| {
        has_argument(attributes, "derive", &["Serialize"])
            && has_argument(attributes, "derive", &["Deserialize"])
            && !has_argument(attributes, "serde", &["into"])
            && !is_test_only(attributes)
    };
    let (kind, names) = match item {
        Item::Struct(item) if is_serialized(&item.attrs) => ("struct", list_field_names(&item.fields)?),
        Item::Enum(item) if is_serialized(&item.attrs) => {
            let mut names = Vec::new();
            for variant in &item.variants {
                if !has_argument(&item.attrs, "serde", &["untagged"]) {
                    names.push(get_explicit_name(&variant.attrs, &variant.ident)?);
                }
                names.extend(list_field_names(&variant.fields)?.iter().map(|field| format!(".{field}")));
            }
            ("enum", names)
        }
        _ => return Ok(None),
    };
    Ok((!names.is_empty()).then(|| format!("{kind} {}", names.join(" "))))
}

/// Returns the name of a struct or enum, and its serialized fields.
fn get_name_and_fields(item: &Item) -> Option<(&Ident, Vec<&Field>)> {
    let (name, mut fields): (_, Vec<_>) = match item {
        Item::Struct(item) => (&item.ident, item.fields.iter().collect()),
        Item::Enum(item) => (&item.ident, item.variants.iter().flat_map(|variant| &variant.fields).collect()),
        _ => return None,
    };
    fields.retain(|field| !has_argument(&field.attrs, "serde", &["skip"]));
    Some((name, fields))
}

/// Whether `field_type` is the type `name`, or has it as an element or a type argument.
fn contains_type(field_type: &Type, name: &Ident) -> bool {
    match field_type {
        Type::Array(array) => contains_type(&array.elem, name),
        Type::Slice(slice) => contains_type(&slice.elem, name),
        Type::Tuple(tuple) => tuple.elems.iter().any(|element| contains_type(element, name)),
        Type::Path(path) => path.path.segments.last().is_some_and(|segment| match &segment.arguments {
            _ if segment.ident == *name => true,
            PathArguments::AngleBracketed(arguments) => arguments.args.iter().any(
                |argument| matches!(argument, GenericArgument::Type(argument) if contains_type(argument, name)),
            ),
            _ => false,
        }),
        _ => false,
    }
}

fn collect_json_names(
    source_crate: &Crate,
    golden_lines: &BTreeSet<String>,
    lines: &mut BTreeSet<String>,
) -> Result<()> {
    let is_fully_stored = FULLY_STORED_PACKAGES.contains(&source_crate.package_name.as_str());
    let items = source_crate.files.iter().flat_map(|file| file.items.iter().map(|item| (&file.path, item)));
    let (mut stored_items, mut other_items): (Vec<_>, Vec<_>) = items.partition(|(_, item)| {
        is_fully_stored || matches!(describe_type(item), Ok(Some(line)) if golden_lines.contains(&line))
    });
    while let Some((path, item)) = stored_items.pop() {
        lines.extend(describe_type(item).with_context(|| format!("in {}", path.display()))?);
        let Some((_, fields)) = get_name_and_fields(item) else { continue };
        stored_items.extend(other_items.extract_if(.., |(_, other_item)| {
            get_name_and_fields(other_item)
                .is_some_and(|(name, _)| fields.iter().any(|field| contains_type(&field.ty, name)))
        }));
    }
    Ok(())
}

/// Snapshots hold some protobuf messages as JSON, so their field names are stored as well as their numbers.
fn collect_protobuf_names(lines: &mut BTreeSet<String>) -> Result<()> {
    for file in
        protox::compile(["hopwise/v1/envelope.proto"], [paths::get_workspace_root().join("protocol/proto")])?
            .file
    {
        for message in &file.message_type {
            let fields = message.field.iter().map(|field| format!("{}={}", field.name(), field.number()));
            let oneofs = message.oneof_decl.iter().map(|oneof| oneof.name().to_owned());
            let names: Vec<_> = fields.chain(oneofs.filter(|name| !name.starts_with('_'))).collect();
            lines.insert(format!("protobuf {} {}", message.name(), names.join(" ")).trim_end().into());
        }
        for enumeration in &file.enum_type {
            let values = enumeration.value.iter().map(|value| format!("{}={}", value.name(), value.number()));
            lines.insert(format!("protobuf {} {}", enumeration.name(), Vec::from_iter(values).join(" ")));
        }
    }
    Ok(())
}

fn collect_nats_names(lines: &mut BTreeSet<String>) -> Result<()> {
    let (namespace, token): (Namespace, SubjectToken) = ("hopwise".parse()?, "X".parse()?);
    lines.extend(StreamKind::ALL.map(|kind| format!("stream {}", namespace.format_stream_name(kind))));
    let subjects = [
        namespace.format_submit_subject(&token),
        namespace.format_core_journal_subject(),
        namespace.format_control_journal_subject(),
        namespace.format_work_journal_subject(&token),
        namespace.format_answer_subject(&token),
        namespace.format_task_subject(&token, &token, 1),
        namespace.format_checkpoint_subject(&token, &token),
        namespace.format_result_subject(Some(&token), Some(&token)),
        namespace.format_question_subject(&token, &token),
        namespace.format_dead_letter_subject(&token, &token),
        namespace.format_record_subject(),
        namespace.format_lease_subject(),
        namespace.format_write_probe_subject(),
        namespace.format_snapshot_subject(),
        namespace.format_recovery_subject(),
        namespace.format_rate_subject(&token),
    ];
    lines.extend(subjects.map(|subject| format!("subject {subject}")));
    Ok(())
}

#[test]
fn every_stored_name_is_explicit_and_matches_the_golden_file() -> Result<()> {
    let expected: BTreeSet<_> = read_workspace_file(GOLDEN_FILE)?.lines().map(str::to_owned).collect();
    let mut actual = BTreeSet::new();
    for source_crate in parse_workspace()? {
        collect_json_names(&source_crate, &expected, &mut actual)?;
    }
    collect_protobuf_names(&mut actual)?;
    collect_nats_names(&mut actual)?;

    let missing = expected.difference(&actual).map(|line| format!("- {line}\n"));
    let diff: String =
        missing.chain(actual.difference(&expected).map(|line| format!("+ {line}\n"))).collect();
    ensure!(
        diff.is_empty(),
        "the stored names differ from {GOLDEN_FILE}; add new names there, give each an explicit \
         `#[serde(rename)]`, and never change or remove one:\n{diff}"
    );
    Ok(())
}
