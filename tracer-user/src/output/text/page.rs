//! Lays out lines and tables within a width. All text passes through here, and is made safe to print.

use ratatui::text::Span;

use crate::output::wording::names::Names;
use crate::units::printable;

#[derive(Clone, Copy)]
pub struct Style {
    pub width: usize,
    pub colour: bool,
    /// Do not shorten or cut names.
    pub whole_names: bool,
    /// List everything, and not only what fits a screen.
    pub all: bool,
}

#[derive(Clone, Copy)]
pub enum Ink {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Yellow = 33,
}

pub struct Page {
    text: String,
    style: Style,
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// The longest start of `text` that fits in `room` columns, and at least one letter.
fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|&(index, letter)| {
        used += width(letter.encode_utf8(&mut [0; 4]));
        used > room && index > 0
    });
    over.map_or(text, |(index, _)| &text[..index])
}

impl Page {
    pub fn new(style: Style) -> Self {
        Self { text: String::new(), style: Style { width: style.width.max(20), ..style } }
    }

    pub fn finish(self) -> String {
        self.text
    }

    pub(super) fn names(&self) -> Names {
        Names { whole: self.style.whole_names }
    }

    /// How many items of a list to show.
    pub(super) fn most(&self, on_a_screen: usize) -> usize {
        if self.style.all { usize::MAX } else { on_a_screen }
    }

    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    fn put(&mut self, indent: usize, ink: Ink, line: &str) {
        let (start, end) = if self.style.colour && ink as u8 != 0 {
            (format!("\x1b[{}m", ink as u8), "\x1b[0m")
        } else {
            (String::new(), "")
        };
        self.text.push_str(&format!("{:indent$}{start}{}{end}\n", "", line.trim_end()));
    }

    pub fn say(&mut self, indent: usize, text: impl AsRef<str>) {
        self.paint(indent, Ink::Plain, text);
    }

    /// Writes a paragraph, wrapped at spaces.
    pub(super) fn paint(&mut self, indent: usize, ink: Ink, text: impl AsRef<str>) {
        let text = printable(text.as_ref());
        let (mut rest, room) = (&*text, self.style.width - indent);
        while !rest.is_empty() {
            let line = fitting(rest, room);
            let whole_word = || if self.style.whole_names { rest.find(' ').unwrap_or(rest.len()) } else { line.len() };
            let end = if line.len() == rest.len() || rest[line.len()..].starts_with(' ') {
                line.len()
            } else {
                line.rfind(' ').filter(|&end| end > 0).unwrap_or_else(whole_word)
            };
            self.put(indent, ink, &rest[..end]);
            rest = rest[end..].trim_start();
        }
    }

    /// Writes a paragraph beside a label.
    pub(super) fn item(&mut self, indent: usize, label: &str, text: String) {
        let (start, hanging) = (self.text.len(), indent + width(label) + 2);
        self.say(hanging, text);
        if self.text.len() > start {
            self.text.replace_range(start + indent..start + hanging - 2, label);
        }
    }

    /// Writes rows in columns, the first `numbers` of them flush right. Rows that are too long are cut.
    pub(super) fn table<const N: usize>(&mut self, indent: usize, numbers: usize, rows: &[[String; N]]) {
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| width(&printable(&row[column]))).max().unwrap_or(0));
        for row in rows {
            let cell = |(column, text): (usize, &String)| {
                let text = printable(text);
                let padding = " ".repeat(widths[column] - width(&text));
                if column < numbers { format!("{padding}{text}") } else { format!("{text}{padding}") }
            };
            let line = row
                .iter()
                .enumerate()
                .filter(|(column, _)| widths[*column] != 0)
                .map(cell)
                .collect::<Vec<_>>()
                .join("  ");
            let (line, room) = (line.trim_end(), self.style.width - indent);
            let cut = (width(line) > room && !self.style.whole_names).then(|| format!("{}…", fitting(line, room - 1)));
            self.put(indent, Ink::Plain, cut.as_deref().unwrap_or(line));
        }
    }

    /// Says how many of a list's items were left out.
    pub(super) fn more(&mut self, indent: usize, total: usize, shown: usize) {
        if total > shown {
            self.say(indent, format!("and {} more (--all lists them)", crate::units::count((total - shown) as u64)));
        }
    }

    pub(super) fn warnings(&mut self, warnings: &[String]) {
        self.gap();
        warnings.iter().for_each(|warning| self.paint(0, Ink::Yellow, format!("warning: {warning}")));
    }
}
