//! The names of command groups and ACL categories, as used by `COMMAND` and in ACL rules.

use super::{ADMIN, BLOCKING, CommandGroup, CommandSpec, DANGEROUS, FAST, READONLY, WRITE};

/// Every ACL category. Redis's categories that contain no latchdb command are still valid in rules.
pub const CATEGORIES: [&str; 23] = [
    "keyspace",
    "read",
    "write",
    "set",
    "sortedset",
    "list",
    "hash",
    "string",
    "array",
    "bitmap",
    "hyperloglog",
    "geo",
    "stream",
    "pubsub",
    "admin",
    "fast",
    "slow",
    "blocking",
    "dangerous",
    "connection",
    "transaction",
    "scripting",
    "lock",
];

impl CommandGroup {
    /// The name that `COMMAND DOCS` reports.
    pub fn name(self) -> &'static str {
        self.name_and_category().0
    }

    /// The group's name, and its ACL category if it has one.
    fn name_and_category(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Generic => ("generic", Some("keyspace")),
            Self::String => ("string", Some("string")),
            Self::Bitmap => ("bitmap", Some("bitmap")),
            Self::Hash => ("hash", Some("hash")),
            Self::List => ("list", Some("list")),
            Self::Set => ("set", Some("set")),
            Self::SortedSet => ("sorted-set", Some("sortedset")),
            Self::Stream => ("stream", Some("stream")),
            Self::PubSub => ("pubsub", Some("pubsub")),
            Self::Scripting => ("scripting", Some("scripting")),
            Self::Transactions => ("transactions", Some("transaction")),
            Self::Lock => ("lock", Some("lock")),
            Self::Connection => ("connection", Some("connection")),
            Self::Server => ("server", None),
        }
    }
}

impl CommandSpec {
    /// The ACL categories, without their `@`.
    pub fn categories(&self) -> impl Iterator<Item = &'static str> + use<> {
        // A pure container does no work itself, so it is not in its group's category.
        let is_container = !self.subcommands.is_empty() && !self.accepts_argc(1);
        let group_categories = self.category_overrides.unwrap_or_default().iter().copied();
        let group_categories = group_categories
            .chain(self.group.name_and_category().1.filter(|_| self.category_overrides.is_none()));
        let access_categories = [
            self.has_flag(WRITE).then_some("write"),
            (self.has_flag(READONLY) && self.group != CommandGroup::Scripting).then_some("read"),
        ];
        let flag_categories = [
            self.has_flag(ADMIN).then_some("admin"),
            Some(if self.has_flag(FAST) { "fast" } else { "slow" }),
            self.has_flag(BLOCKING).then_some("blocking"),
            self.has_flag(ADMIN | DANGEROUS).then_some("dangerous"),
        ];
        let group_categories = group_categories.filter(move |_| !is_container);
        access_categories
            .into_iter()
            .flatten()
            .chain(group_categories)
            .chain(flag_categories.into_iter().flatten())
    }

    /// `category` is in lower case.
    pub fn is_in_category(&self, category: &[u8]) -> bool {
        self.categories().any(|name| name.as_bytes() == category)
    }
}
