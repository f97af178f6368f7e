use std::io::Cursor;

use serde_json::json;

use super::*;

fn create_schema() -> Value {
    json!({"type": "object", "required": ["zip", "order_count"], "properties": {
        "zip": {"type": "string"},
        "order_count": {"type": "integer"},
        "rush": {"type": "boolean", "default": false},
        "tier": {"enum": ["gold", "plain"]},
    }})
}

fn read_rows(
    name: &str,
    bytes: impl Into<Vec<u8>>,
    schema: Option<&Value>,
) -> Result<Vec<(u64, Result<String, RowError>)>> {
    RowFile::detect_format(Path::new(name), Cursor::new(bytes.into()))?
        .read_rows(schema)?
        .map(|row| Ok(row.map(|row| (row.line_number, row.json))?))
        .collect()
}

fn read_inputs(text: impl Into<Vec<u8>>, schema: Option<&Value>) -> Vec<String> {
    read_rows("rows.csv", text, schema).unwrap().into_iter().map(|(_, json)| json.unwrap()).collect()
}

#[test]
fn encodings_separators_and_titles_do_not_change_the_parsed_rows() {
    let canonical = "zip,order_count,rush,tier\n01234,2,true,gold\n99,3,,\n";
    let expected =
        [r#"{"zip":"01234","order_count":2,"rush":true,"tier":"gold"}"#, r#"{"zip":"99","order_count":3}"#];
    let utf16: Vec<u8> = format!("\u{feff}{}", canonical.replace(',', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read_inputs(utf16, Some(&create_schema())), expected);
    for text in [
        canonical.into(),
        format!("\u{feff}{}", canonical.replace('\n', "\r\n")),
        canonical.replace('\n', "\r"),
        canonical.replace(',', ";"),
        canonical.replace(',', ", "),
        format!("sep=|\n{}", canonical.replace(',', "|")),
        format!("Orders, March\n\n{canonical},,,\n\n"),
        canonical.replace('\n', ",,\n"),
        " ZIP ,Order Count,Rush,Tier\n\"01234\", 2 ,TRUE,Gold\n\n99,3.0".into(),
    ] {
        assert_eq!(read_inputs(text.clone(), Some(&create_schema())), expected, "{text:?}");
    }
}

#[test]
fn without_a_schema_every_cell_is_text() {
    let expected = [r#"{"a":"01","b":""}"#, r#"{"a":"x, y","b":"2"}"#];
    assert_eq!(read_inputs("a;b\n01;\nx, y;2\n", None), expected);
    assert_eq!(read_inputs("b, a\n 2, \"x, y\"\n", None), [r#"{"b":" 2","a":"x, y"}"#]);
    assert_eq!(read_inputs("Title,\na,b\n01,\n\"x, y\",2\n", None), expected);
    assert_eq!(
        read_inputs("text\none; two\nthree\n", None),
        [r#"{"text":"one; two"}"#, r#"{"text":"three"}"#]
    );
}

#[test]
fn an_invalid_row_reports_its_line_number_and_other_rows_are_read() {
    let text = b"zip,order_count\r\n\r\n\"two\r\nlines\",1\r\n1,many\r\n1,2,3\r\n\xe9,1\r\n,1\r\n5,5\r\n\"open,1\r\n6,6\r\n";
    let rows = read_rows("rows.csv", *text, Some(&create_schema())).unwrap();
    let expected = [
        (3, r"two\nlines"),
        (5, "whole number"),
        (6, "3 cells"),
        (7, "UTF-8"),
        (8, "needs a value"),
        (9, "\"5\""),
        (10, "never closes"),
    ];
    assert_eq!(rows.len(), expected.len());
    for ((line, json), (expected_line, expected_text)) in rows.into_iter().zip(expected) {
        let text = json.unwrap_or_else(|error| error.to_string());
        assert!(line == expected_line && text.contains(expected_text), "{line}: {text}");
    }
}

#[test]
fn an_invalid_header_or_format_rejects_the_file() {
    for (name, text, expected) in [
        ("rows.csv", "zip,orders\n1,2\n", "no column is named `order_count`"),
        ("rows.csv", "zip,Zip,order_count\n", "two columns"),
        ("rows.xlsx", "PK\u{3}\u{4}", "save it as CSV"),
        ("rows.json", "[\n{\"zip\": 1}\n]", "one JSON document"),
    ] {
        let error = read_rows(name, text, Some(&create_schema())).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn json_lines_preserve_their_text_and_line_number() {
    let rows = read_rows("-", "\u{feff}{\"n\": 1.10}\r\n\r\n{oops\r\n\"é\"", None).unwrap();
    assert_eq!(rows[0], (1, Ok("{\"n\": 1.10}".into())));
    std::assert_matches!(&rows[1], (3, Err(error)) if error.to_string().contains("not JSON"));
    assert_eq!(rows[2], (4, Ok("\"é\"".into())));
}
