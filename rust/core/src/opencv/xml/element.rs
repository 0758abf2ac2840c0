//! A minimal XML tree for cascade files, which borrows their text. Entities are never expanded.

use std::borrow::Cow;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::error::require;
use crate::model::add_error_context;
use crate::{Error, Result};

/// A cascade is nested 12 levels deep, and the largest that OpenCV ships has 80,000 elements.
const MAX_DEPTH: usize = 32;
const MAX_ELEMENTS: usize = 2_000_000;

/// The elements of a document in the order of their start tags, which saves an allocation for each.
pub(super) struct Document<'a>(Vec<Node<'a>>);

struct Node<'a> {
    tag: BytesStart<'a>,
    text: Cow<'a, str>,
    /// The number of nodes from this one to its last descendant.
    subtree_len: usize,
}

/// An element's node, followed by those of its descendants.
#[derive(Clone, Copy)]
pub(super) struct Element<'a>(&'a [Node<'a>]);

impl<'a> Document<'a> {
    /// Parses the root element of `xml`. Fails beyond `MAX_DEPTH` or `MAX_ELEMENTS`.
    pub fn parse(xml: &'a str) -> Result<Self> {
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        reader.config_mut().trim_text(true);
        // OpenCV's files have an element for every 30 bytes or more.
        let mut nodes = Vec::<Node>::with_capacity((xml.len() / 30).min(MAX_ELEMENTS));
        let mut open_indices = Vec::new();
        loop {
            let event = reader.read_event();
            let syntax_error = |cause: &dyn std::fmt::Display| {
                let offset = (reader.buffer_position() as usize).min(xml.len());
                let line =
                    1 + xml.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count();
                Err(Error::Model(format!("damaged XML in line {line}: {cause}")))
            };
            let text = match event {
                Err(error) => return syntax_error(&error),
                Ok(Event::Start(tag)) => {
                    require!(
                        open_indices.len() < MAX_DEPTH,
                        Model,
                        "the XML nests over {MAX_DEPTH} deep"
                    );
                    require!(
                        nodes.len() < MAX_ELEMENTS,
                        Model,
                        "the XML has over {MAX_ELEMENTS} elements"
                    );
                    open_indices.push(nodes.len());
                    nodes.push(Node { tag, text: Cow::default(), subtree_len: 1 });
                    continue;
                }
                Ok(Event::End(_)) => {
                    let index = open_indices.pop().expect("the reader rejects unmatched end tags");
                    nodes[index].subtree_len = nodes.len() - index;
                    if index == 0 {
                        return Ok(Self(nodes));
                    }
                    continue;
                }
                Ok(Event::Text(text)) => text.into_inner(),
                // An entity becomes a token that fails to parse wherever a number is expected.
                Ok(Event::GeneralRef(_)) => "&".into(),
                Ok(Event::DocType(kind)) if kind.trim_ascii().eq_ignore_ascii_case("html") => {
                    return Err(Error::Model(
                        "is a web page, not a cascade; download the raw file".into(),
                    ));
                }
                Ok(Event::DocType(_)) => {
                    return syntax_error(&"found a DOCTYPE, but a cascade declares no entities");
                }
                Ok(Event::Eof) => {
                    return match open_indices.last() {
                        Some(&index) => syntax_error(&format!(
                            "the file ends inside <{}>",
                            Element(&nodes[index..]).name()
                        )),
                        None => Err(Error::Model(
                            "not an OpenCV cascade: the file contains no XML element".into(),
                        )),
                    };
                }
                Ok(_) => continue,
            };
            match open_indices.last().map(|&index| &mut nodes[index].text) {
                Some(earlier) if earlier.is_empty() => *earlier = text,
                Some(earlier) => earlier.to_mut().extend([" ", &text]),
                None => {}
            }
        }
    }

    pub fn root(&self) -> Element<'_> {
        Element(&self.0)
    }
}

impl<'a> Element<'a> {
    pub fn name(self) -> &'a str {
        self.0[0].tag.name().0
    }

    pub fn text(self) -> &'a str {
        &self.0[0].text
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let mut nodes = &self.0[1..];
        std::iter::from_fn(move || nodes.split_off(..nodes.first()?.subtree_len).map(Self))
    }

    pub fn find_child(self, name: &str) -> Option<Self> {
        self.children().find(|child| child.name() == name)
    }

    pub fn get_child(self, name: &str) -> Result<Self> {
        self.find_child(name).ok_or_else(|| Error::Model(format!("<{name}> is missing")))
    }

    /// Returns `parse_child` of each child. An error is prefixed with `kind` and the child's index.
    pub fn parse_children<T>(
        self,
        kind: &str,
        mut parse_child: impl FnMut(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.children().count());
        for (index, child) in self.children().enumerate() {
            values.push(add_error_context(format_args!("{kind} {index}"), parse_child(child))?);
        }
        Ok(values)
    }

    /// Parses the text as finite numbers separated by whitespace, and passes each to `on_number`.
    pub fn visit_numbers(self, mut on_number: impl FnMut(f64)) -> Result<()> {
        for token in self.text().split_ascii_whitespace() {
            // Most tokens are small coordinates, which parse much faster as integers.
            match token.parse::<u8>().map(f64::from).or_else(|_| token.parse()) {
                Ok(number) if number.is_finite() => on_number(number),
                _ => {
                    return Err(Error::Model(format!(
                        "<{}> holds \"{token:.20}\", which is not a number",
                        self.name()
                    )));
                }
            }
        }
        Ok(())
    }

    /// Parses the text as exactly `N` finite numbers.
    pub fn parse_array<const N: usize>(self) -> Result<[f64; N]> {
        let (mut numbers, mut count) = ([0.0; N], 0);
        self.visit_numbers(|number| (numbers[count % N], count) = (number, count + 1))?;
        require!(count == N, Model, "<{}> holds {count} numbers; expected {N}", self.name());
        Ok(numbers)
    }

    /// Parses the text of the child `name` as exactly one number.
    pub fn parse_child_number(self, name: &str) -> Result<f64> {
        Ok(self.get_child(name)?.parse_array::<1>()?[0])
    }
}
