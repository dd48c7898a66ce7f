//! The value type of the `group` setting.

use std::collections::BTreeMap;

use crate::SettingError::{self, Invalid};
use crate::split_host_port;
use crate::values::Syntax;

/// A list of `ID=HOST:PORT`, separated by commas or spaces.
pub struct Nodes;

/// Parses `ID=HOST:PORT` into a node id and its address.
pub fn parse_node(text: &str) -> Result<(u64, String), SettingError> {
    const MALFORMED: SettingError = Invalid("a node must be written as ID=HOST:PORT");
    let (id, address) = text.split_once('=').ok_or(MALFORMED)?;
    let id = id.parse().ok().filter(|&id| id > 0);
    let id = id.ok_or(Invalid("a node's id must be a number above 0"))?;
    let (host, port) = split_host_port(address).or(Err(MALFORMED))?;
    let is_host_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]%".contains(&byte);
    let is_valid_host = (1..=255).contains(&host.len()) && host.bytes().all(is_host_byte);
    if is_valid_host && port > 0 { Ok((id, address.to_owned())) } else { Err(MALFORMED) }
}

impl Syntax for Nodes {
    type Value = BTreeMap<u64, String>;

    fn parse(text: &str) -> Result<Self::Value, SettingError> {
        let mut nodes = Self::Value::new();
        for node in text.split([',', ' ']).filter(|node| !node.is_empty()) {
            let (id, address) = parse_node(node)?;
            if nodes.values().any(|other| *other == address) || nodes.insert(id, address).is_some()
            {
                return Err(Invalid("each node must have a unique id and a unique address"));
            }
        }
        Ok(nodes)
    }

    fn format(nodes: &Self::Value) -> String {
        let nodes: Vec<_> = nodes.iter().map(|(id, address)| format!("{id}={address}")).collect();
        nodes.join(",")
    }
}
