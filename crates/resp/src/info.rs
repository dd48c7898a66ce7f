//! The parser for the text of an `INFO` reply.

use std::collections::BTreeMap;

/// The `name:value` fields of all sections, indexed by name.
#[derive(Debug, Clone, Default)]
pub struct Info(BTreeMap<String, String>);

impl Info {
    /// Ignores lines that are not fields, such as section headers.
    pub fn parse(text: &str) -> Self {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn get_text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// `None` if the field is missing or is not an unsigned integer.
    pub fn get_number(&self, name: &str) -> Option<u64> {
        self.get_text(name)?.parse().ok()
    }

    /// The fields whose names start with `prefix`, as the name's suffix and the value.
    pub fn iter_prefix(&self, prefix: &str) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.0.range(prefix.to_owned()..);
        fields.map_while(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
    }

    /// The `group_node_<id>` fields, as the node id and a value for [`Self::get_subfield`].
    pub fn iter_nodes(&self) -> impl Iterator<Item = (u64, &str)> {
        self.iter_prefix("group_node_").filter_map(|(id, node)| Some((id.parse().ok()?, node)))
    }

    /// Looks up `name` in a compound `value` such as `keys=3,expires=1`.
    pub fn get_subfield<'a>(value: &'a str, name: &str) -> Option<&'a str> {
        value.split(',').find_map(|subfield| subfield.strip_prefix(name)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use super::Info;

    #[test]
    fn fields_are_found_by_name_and_by_prefix() {
        let info = Info::parse(
            "# Group\r\ngroup_node_2:address=host:7002,lag=0\r\ngroup_nodes:1\r\n\r\n\
             # Server\r\ntcp_port:7001\r\n",
        );
        assert_eq!(info.get_number("tcp_port"), Some(7001));
        assert_eq!(info.get_number("group_node_2"), None);
        assert_eq!(info.get_text("tcp"), None);
        assert_eq!(info.iter_prefix("group_").count(), 2);
        assert_eq!(info.iter_nodes().collect::<Vec<_>>(), [(2, "address=host:7002,lag=0")]);
    }

    #[test]
    fn subfield_name_must_match_exactly() {
        assert_eq!(Info::get_subfield("calls_failed=1,calls=3", "calls"), Some("3"));
        assert_eq!(Info::get_subfield("calls_failed=1", "calls"), None);
    }
}
