//! Columns of text.

/// A longer cell pushes the rest of its own row along, and no other.
const MAX_COLUMN_WIDTH: usize = 48;

pub fn render<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    render_some(header, |_| true, rows)
}

/// `is_shown` picks the columns by their headers.
pub fn render_some<const N: usize>(
    header: [&str; N],
    is_shown: impl Fn(&str) -> bool,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut lines = vec![header.map(String::from)];
    lines.extend(rows);

    let mut widths = [0; N];
    for line in &lines {
        for (cell, width) in line.iter().zip(&mut widths) {
            let chars = cell.chars().count();
            if chars <= MAX_COLUMN_WIDTH {
                *width = chars.max(*width);
            }
        }
    }

    let mut text = String::new();
    for line in &lines {
        let columns = (0..N).filter(|&column| is_shown(header[column]));
        let cells = columns.map(|column| format!("{:1$}  ", line[column], widths[column]));
        text += String::from_iter(cells).trim_end();
        text.push('\n');
    }
    text
}
