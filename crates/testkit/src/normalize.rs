//! Normalization of the parts of a reply in which two correct servers may differ.

use crate::Value;

impl Value {
    /// The direct children of this value; for a map, its keys and values alternately.
    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => items.iter_mut().collect(),
            Self::Map(pairs) => pairs.iter_mut().flat_map(|(key, item)| [key, item]).collect(),
            _ => Vec::new(),
        }
    }

    /// Sorts a map by key, or an array by groups of `size` consecutive items.
    pub fn sort_in_groups(&mut self, size: usize) {
        match self {
            Self::Array(items) | Self::Set(items) => {
                let mut groups: Vec<_> = items.chunks(size).collect();
                groups.sort();
                *items = groups.concat();
            }
            Self::Map(pairs) => pairs.sort(),
            _ => {}
        }
    }

    /// Sorts every array, set and map, at any depth.
    pub fn sort_recursively(&mut self) {
        self.children_mut().into_iter().for_each(Self::sort_recursively);
        self.sort_in_groups(1);
    }

    /// Removes each of these names and the value that follows it, at any depth.
    pub fn remove_fields(&mut self, names: &[&str]) {
        match self {
            Self::Array(items) => {
                let retained = items.chunks(2).filter(|field| !field[0].is_one_of(names));
                *items = retained.flatten().cloned().collect();
            }
            Self::Map(pairs) => pairs.retain(|(name, _)| !name.is_one_of(names)),
            _ => {}
        }
        self.children_mut().into_iter().for_each(|child| child.remove_fields(names));
    }

    /// Applies `edit` to the value that follows each of these names, at any depth.
    pub fn edit_fields(&mut self, names: &[&str], edit: &impl Fn(&mut Self)) {
        let mut follows_name = false;
        for child in self.children_mut() {
            if follows_name {
                edit(child);
            }
            child.edit_fields(names, edit);
            follows_name = child.is_one_of(names);
        }
    }

    fn is_one_of(&self, names: &[&str]) -> bool {
        matches!(self, Self::Bulk(text) if names.iter().any(|name| name.as_bytes() == text))
    }
}
