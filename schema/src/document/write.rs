//! Writes a document as compact JSON.

use super::node::{DocumentNode, NodeView};

fn write_string(output: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(output, text).expect("writing to memory succeeds");
}

pub(crate) fn write_node(output: &mut Vec<u8>, node: DocumentNode<'_>) {
    match node.to_view() {
        NodeView::Null => output.extend_from_slice(b"null"),
        NodeView::Bool(boolean) => output.extend_from_slice(if boolean { b"true" } else { b"false" }),
        NodeView::Number(number) => output.extend_from_slice(number.to_digits().as_bytes()),
        NodeView::String(text) => write_string(output, text),
        NodeView::Array(array) => write_array(output, array.iter_items(), write_node),
        NodeView::Object(object) => {
            write_object(output, object.iter_entries(), |output, _, value| write_node(output, value))
        }
    }
}

pub(crate) fn write_array<T>(
    output: &mut Vec<u8>,
    items: impl Iterator<Item = T>,
    write_item: impl Fn(&mut Vec<u8>, T),
) {
    output.push(b'[');
    for (index, item) in items.enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write_item(output, item);
    }
    output.push(b']');
}

pub(crate) fn write_object<'a, T>(
    output: &mut Vec<u8>,
    entries: impl Iterator<Item = (&'a str, T)>,
    write_value: impl Fn(&mut Vec<u8>, &str, T),
) {
    output.push(b'{');
    for (index, (key, value)) in entries.enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write_string(output, key);
        output.push(b':');
        write_value(output, key, value);
    }
    output.push(b'}');
}
