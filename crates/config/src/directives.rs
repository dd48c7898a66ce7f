//! Parses a configuration file and its includes into directives.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use glob::{MatchOptions, Pattern};
use latchdb_resp::split_arguments;

use crate::error::{ConfigError, ErrorKind, Location, ReadError};

/// Limits on all files combined.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 64;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Directive {
    pub location: Location,
    /// Lower case, and safe to print.
    pub name: String,
    /// Never empty.
    pub values: Vec<String>,
}

impl Directive {
    pub fn get_single_value(&self) -> Result<&str, ConfigError> {
        let Self { location, name, values } = self;
        match &values[..] {
            [value] => Ok(value),
            [first, ..] if first == "=" => {
                Err(location.to_error(ErrorKind::UnexpectedEquals(name.clone())))
            }
            _ => Err(location.to_error(ErrorKind::TooManyValues(name.clone()))),
        }
    }
}

/// Returns every directive in order, with each `include` expanded in place.
pub fn read_directives(file: &Path) -> Vec<Result<Directive, ConfigError>> {
    let mut reader = DirectiveReader::default();
    if let Err(kind) = reader.read_file(file) {
        reader.directives.push(Err(kind.into()));
    }
    reader.directives
}

#[derive(Default)]
struct DirectiveReader {
    directives: Vec<Result<Directive, ConfigError>>,
    /// The files being read, outermost first.
    include_stack: Vec<PathBuf>,
    /// The most recent `dir`. Redis changes to it immediately, so later includes are relative to it.
    base_directory: PathBuf,
    bytes_read: u64,
    files_read: usize,
}

impl DirectiveReader {
    fn read_file(&mut self, path: &Path) -> Result<(), ErrorKind> {
        let canonical_path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if self.include_stack.contains(&canonical_path) {
            return Err(ErrorKind::IncludeCycle(path.into()));
        }
        let text = self
            .read_contents(path)
            .map_err(|cause| ErrorKind::Read { path: path.into(), cause })?;
        let file = Rc::from(path);
        self.include_stack.push(canonical_path);
        for (index, line) in split_lines(&text).enumerate() {
            if let Err(error) =
                self.read_line(line, Location { file: Rc::clone(&file), line: index + 1 })
            {
                self.directives.push(Err(error));
            }
        }
        self.include_stack.pop();
        Ok(())
    }

    fn read_contents(&mut self, path: &Path) -> Result<Vec<u8>, ReadError> {
        self.files_read += 1;
        if self.files_read > MAX_FILES || self.include_stack.len() >= MAX_DEPTH {
            return Err(ReadError::TooManyIncludes { max_files: MAX_FILES, max_depth: MAX_DEPTH });
        }
        let (mut text, available_bytes) = (Vec::new(), MAX_BYTES.saturating_sub(self.bytes_read));
        self.bytes_read +=
            File::open(path)?.take(available_bytes + 1).read_to_end(&mut text)? as u64;
        if self.bytes_read > MAX_BYTES {
            return Err(ReadError::TooLarge { max_bytes: MAX_BYTES });
        }
        if text.contains(&0) {
            return Err(ReadError::Binary);
        }
        Ok(text)
    }

    fn read_line(&mut self, line: &[u8], location: Location) -> Result<(), ConfigError> {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
        if line.is_empty() || line.starts_with(b"#") {
            return Ok(());
        }
        let directive = parse_directive(line, location)?;
        if directive.name == "include" {
            let pattern = directive.get_single_value()?;
            return self.read_include(pattern).map_err(|kind| directive.location.to_error(kind));
        }
        if directive.name == "dir" {
            self.base_directory = directive.get_single_value()?.into();
        }
        self.directives.push(Ok(directive));
        Ok(())
    }

    /// As in Redis, matching files are read in alphabetical order, and no match is not an error.
    fn read_include(&mut self, pattern: &str) -> Result<(), ErrorKind> {
        if !pattern.contains(['*', '?', '[']) {
            return self.read_file(&self.base_directory.join(pattern));
        }
        let base_directory = Pattern::escape(&self.base_directory.to_string_lossy());
        let full_pattern = Path::new(&base_directory).join(pattern);
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut paths =
            glob::glob_with(&full_pattern.to_string_lossy(), options).map_err(|error| {
                ErrorKind::InvalidPattern { pattern: pattern.into(), reason: error.msg }
            })?;
        paths.try_for_each(|path| self.read_file(&path?))
    }
}

/// A lone CR also ends a line. Otherwise the first comment would hide the rest of such a file.
fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n');
    lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
}

fn parse_directive(line: &[u8], location: Location) -> Result<Directive, ConfigError> {
    let argv =
        split_arguments(line).ok_or_else(|| location.to_error(ErrorKind::UnbalancedQuote))?;
    let argv: Result<Vec<_>, _> = argv.into_iter().map(String::from_utf8).collect();
    let mut values = argv.map_err(|_| location.to_error(ErrorKind::InvalidUtf8))?;
    let name = values.remove(0).to_ascii_lowercase();
    // The error does not quote an invalid name, which may have a password attached to it.
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.bytes().all(is_name_byte) {
        return Err(location.to_error(ErrorKind::InvalidName));
    }
    if values.is_empty() {
        return Err(location.to_error(ErrorKind::MissingValue(name)));
    }
    // A password hash in a `user` line starts with `#`, and so may the first value of any line.
    let is_comment =
        |argument: &String| argument == "#" || argument.starts_with('#') && name != "user";
    if values[1..].iter().any(is_comment) {
        return Err(location.to_error(ErrorKind::TrailingComment));
    }
    Ok(Directive { location, name, values })
}
