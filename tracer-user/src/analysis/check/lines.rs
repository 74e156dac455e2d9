//! Reads files that people type, however their editor saved them.

/// What is wrong at one line of a file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {problem}")]
pub struct Mistake {
    pub file: String,
    pub line: usize,
    pub problem: String,
}

impl Mistake {
    pub(super) fn new(file: &str, line: usize, problem: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line, problem: problem.into() }
    }
}

/// The lines that say something, trimmed, with their numbers. A comment starts a line, or is ` # ` and what follows.
pub fn lines(bytes: &[u8]) -> Vec<(usize, String)> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace(['\t', '\u{a0}'], " ").replace('\u{feff}', "");
    let lines = (1..)
        .zip(text.split(['\n', '\r']))
        .map(|(number, line)| (number, line.split(" # ").next().unwrap_or(line).trim()));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| (number, line.to_owned()))
        .collect()
}
