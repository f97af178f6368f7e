//! Text tables with aligned columns.

use std::fmt;

use console::measure_text_width;

use super::format::truncate_to_line;

/// Longer cells are truncated; `--json` prints the full value.
const MAX_CELL_CHARACTERS: usize = 160;

#[derive(Default)]
pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        Self(vec![headings.iter().map(ToString::to_string).collect()])
    }

    pub fn add_row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.0.push(cells.into_iter().map(|cell| truncate_to_line(&cell, MAX_CELL_CHARACTERS)).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.0.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.0 {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = measure_text_width(cell).max(*width);
            }
        }
        for row in &self.0 {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths).filter(|(_, width)| **width > 0) {
                line += cell;
                line += &" ".repeat(width + 2 - measure_text_width(cell));
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_stay_aligned_with_wide_and_control_characters() {
        let mut table = Table::new(&["A", "", "B"]);
        table.add_row(["日本", "", "one\ntwo"].map(String::from));
        table.add_row(["\u{1b}", "", ""].map(String::from));
        assert_eq!(table.to_string(), "A       B\n日本    one two\n\\u001b\n");
    }
}
