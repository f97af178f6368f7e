//! Converts HTML to Markdown.
//!
//! Building a DOM from untrusted HTML can take time and memory far beyond the input's size, and cannot
//! be interrupted. So a single pass over the tokens first simplifies it to shallow HTML with only
//! structural elements and absolute links.

use std::cell::RefCell;

use htmd::HtmlToMarkdown;
use htmd::options::Options;
use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer};
use reqwest::Url;

/// Applies to lists, block quotes, tables, headings and `<pre>`. Other elements are flattened.
const MAX_NESTING_DEPTH: usize = 32;
const MAX_MARKDOWN_BYTES: usize = 16 << 20;
/// The Markdown overhead of one indentation level or one table cell.
const MARKUP_BYTES: usize = 4;

/// Returns `None` if the page exceeds `MAX_NESTING_DEPTH` or `MAX_MARKDOWN_BYTES`.
pub(super) fn convert_html(html: &str, url: &Url) -> Option<String> {
    let input = BufferQueue::default();
    input.push_back(html.into());
    let tokenizer = Tokenizer::new(SimplifyingSink { url, page: RefCell::default() }, Default::default());
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    let page = tokenizer.sink.page.into_inner();
    if page.exceeds_limits() {
        return None;
    }
    let options = Options {
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        ul_bullet_spacing: 1,
        ..Options::default()
    };
    HtmlToMarkdown::builder().options(options).build().convert(&page.html).ok()
}

struct SimplifyingSink<'a> {
    url: &'a Url,
    page: RefCell<SimplifiedPage>,
}

#[derive(Default)]
struct SimplifiedPage {
    html: String,
    open_tags: Vec<String>,
    /// Inside `<script>`, `<style>` or a similar element, whose text is dropped.
    in_skipped_element: bool,
    in_code: bool,
    /// `<a>` is emitted at its first text, so that a link around a heading is preserved.
    pending_link: Option<Url>,
    in_link: bool,
    indent_count: usize,
    row_count: usize,
    column_count: usize,
    max_column_count: usize,
}

impl TokenSink for SimplifyingSink<'_> {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let mut page = self.page.borrow_mut();
        match token {
            _ if page.exceeds_limits() => {}
            Token::CharacterTokens(text) if !page.in_skipped_element => page.push_text(&text),
            Token::TagToken(tag)
                if matches!(&*tag.name, "script" | "style" | "iframe" | "textarea" | "noscript") =>
            {
                page.in_skipped_element = tag.kind == TagKind::StartTag && !tag.self_closing;
                if page.in_skipped_element {
                    return TokenSinkResult::RawData(if &*tag.name == "script" {
                        RawKind::ScriptData
                    } else {
                        RawKind::Rawtext
                    });
                }
            }
            Token::TagToken(tag) => page.push_tag(&tag, self.url),
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

impl SimplifiedPage {
    fn exceeds_limits(&self) -> bool {
        let markup_bytes = MARKUP_BYTES * (self.indent_count + self.row_count * self.max_column_count);
        self.open_tags.len() > MAX_NESTING_DEPTH || self.html.len() + markup_bytes > MAX_MARKDOWN_BYTES
    }

    fn push_text(&mut self, text: &str) {
        if let Some(link) = self.pending_link.take_if(|_| !text.trim().is_empty()) {
            self.html += &format!("<a href=\"{}\">", escape_html(link.as_str()));
            self.in_link = true;
        }
        self.indent_count += self.open_tags.len() * text.matches('\n').count();
        self.html += &escape_html(text);
    }

    fn push_tag(&mut self, tag: &Tag, url: &Url) {
        let (name, is_start_tag) = (&*tag.name, tag.kind == TagKind::StartTag);
        let format_tag = || format!("<{}{name}>", if is_start_tag { "" } else { "/" });
        let block_html = match name {
            "a" => {
                self.close_link();
                let href =
                    tag.attrs.iter().find(|attr| &*attr.name.local == "href" && !attr.value.starts_with('#'));
                let link = href.and_then(|href| url.join(&href.value).ok());
                self.pending_link = link.filter(|link| matches!(link.scheme(), "http" | "https" | "mailto"));
                return;
            }
            "code" if self.in_code != is_start_tag => {
                self.in_code = is_start_tag;
                self.html += &format_tag();
                return;
            }
            // Dropping these would turn 10<sup>3</sup> into 103, and a struck-through price into a current one.
            "sup" if is_start_tag => return self.html.push('^'),
            "s" | "del" | "strike" => return self.html.push_str("~~"),
            "ul" | "ol" | "blockquote" | "table" | "pre" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                self.update_nesting(name, is_start_tag)
            }
            "tr" if is_start_tag => {
                (self.row_count, self.column_count) = (self.row_count + 1, 0);
                format_tag()
            }
            "td" | "th" if is_start_tag => {
                self.column_count += 1;
                self.max_column_count = self.max_column_count.max(self.column_count);
                format_tag()
            }
            "li" | "br" | "hr" | "thead" | "tbody" => format_tag(),
            "p" | "div" | "title" | "section" | "article" | "main" | "header" | "footer" | "nav"
            | "aside" | "form" | "figure" | "figcaption" | "caption" | "dt" | "dd" | "address"
            | "summary" | "option" => "<p>".into(),
            _ => return,
        };
        self.close_link();
        self.indent_count += self.open_tags.len();
        self.html += &block_html;
    }

    fn update_nesting(&mut self, name: &str, is_start_tag: bool) -> String {
        if is_start_tag {
            self.open_tags.push(name.into());
            return format!("<{name}>");
        }
        // Any heading's end tag closes any other's.
        let is_closed_by_tag = |tag: &String| tag == name || (tag.starts_with('h') && name.starts_with('h'));
        let first_closed_index =
            self.open_tags.iter().rposition(is_closed_by_tag).unwrap_or(self.open_tags.len());
        self.open_tags.drain(first_closed_index..).rev().map(|tag| format!("</{tag}>")).collect()
    }

    fn close_link(&mut self) {
        if std::mem::take(&mut self.in_link) {
            self.html += "</a>";
        }
    }
}

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_page(html: &str) -> Option<String> {
        convert_html(html, &"https://news.example/2026/".parse().unwrap())
    }

    #[test]
    fn conversion_keeps_structure_and_drops_scripts() {
        for (html, expected) in [
            ("<title>T</title><script>if (a<b) x('<p>')</script><h1>A &amp; <b>B</b></h1>", "T\n\n# A \\& B"),
            ("<div>one</div><div><div>two</div></div>", "one\n\ntwo"),
            ("<ul><li>a<li><div>b</div></ul>", "* a\n* b"),
            ("<a href=../x><h2>Card</h2></a>", "## [Card](https://news.example/x)"),
            ("<a href='javascript:go()'>Go</a> 10<sup>3</sup>", "Go 10^3"),
            ("<pre><code>a &lt; b\n  c</code></pre>", "```\na < b\n  c\n```"),
            ("<table><tr><th>k<th>v<tr><td>a<td><div>1</div></table>", "| k | v |\n| - | - |\n| a | 1 |"),
        ] {
            assert_eq!(convert_page(html).unwrap(), expected, "{html}");
        }
    }

    #[test]
    fn nesting_depth_and_output_size_are_bounded() {
        assert_eq!(convert_page(&format!("{}deep", "<div><b><span>".repeat(5000))).unwrap(), "deep");
        assert_eq!(convert_page(&"<blockquote>".repeat(5000)), None);
        assert_eq!(
            convert_page(&format!("<table><tr>{}{}", "<th>".repeat(3000), "<tr><td>".repeat(3000))),
            None
        );
    }
}
