//! An order-statistic B+ tree: lookups by rank and by value both take logarithmic time.

use std::ops::Range;

use crate::prefetch::prefetch_bytes;

/// A node splits when it reaches this many items.
const SPLIT_THRESHOLD: usize = 64;
/// A non-root node with fewer items is merged with a sibling.
const MERGE_THRESHOLD: usize = SPLIT_THRESHOLD / 4;

/// Distinct items in ascending order. Branches hold copies, so an item should be cheap to clone.
#[derive(Clone)]
pub struct Tree<T> {
    root: Node<T>,
}

/// The fields are separate arrays, so that a search loads only the one that it needs.
#[derive(Clone)]
struct Node<T> {
    /// In a leaf, the items. In a branch, the separators: the first item under each child.
    items: Vec<T>,
    /// The number of items under each child.
    counts: Vec<usize>,
    children: Vec<Node<T>>,
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self { items: Vec::new(), counts: Vec::new(), children: Vec::new() }
    }
}

impl<T: Clone + PartialOrd> Tree<T> {
    /// `items` must be in strictly ascending order.
    pub fn from_sorted(items: Vec<T>) -> Self {
        let mut level: Vec<_> =
            partition_into_nodes(items).map(|items| Node { items, ..Node::default() }).collect();
        while level.len() > 1 {
            level = partition_into_nodes(level).map(Node::new_branch).collect();
        }
        Self { root: level.pop().unwrap_or_default() }
    }

    /// The rank of the first item for which `is_before` is false, as for a slice.
    pub fn partition_point(&self, is_before: impl Fn(&T) -> bool) -> usize {
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            let partition_index = node.search(&is_before);
            if node.is_leaf() || partition_index == 0 {
                return rank + partition_index;
            }
            rank += node.counts[..partition_index - 1].iter().sum::<usize>();
            node = &node.children[partition_index - 1];
        }
    }

    /// The items in `ranks`, which must be in bounds, as one slice per leaf.
    pub fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = &[T]> {
        Leaves { root: &self.root, ranks }
    }

    pub fn insert(&mut self, item: T) {
        self.root.insert(item);
        if self.root.items.len() >= SPLIT_THRESHOLD {
            let old = std::mem::take(&mut self.root);
            self.root.insert_child(0, old);
            self.root.split_child(0);
        }
    }

    /// Removes the item at `rank`, which must be in bounds.
    pub fn remove(&mut self, rank: usize) -> T {
        let item = self.root.remove(rank);
        if self.root.children.len() == 1 {
            self.root = self.root.children.remove(0);
        }
        item
    }

    /// Every item and every separator, in unspecified order.
    pub fn into_items_and_separators(self) -> impl Iterator<Item = T> {
        let mut nodes = vec![self.root];
        let lists = std::iter::from_fn(move || {
            let Node { items, children, .. } = nodes.pop()?;
            nodes.extend(children);
            Some(items)
        });
        lists.flatten()
    }

    /// The size of the nodes, excluding memory that the items point to.
    pub fn heap_bytes(&self) -> usize {
        self.root.heap_bytes()
    }
}

impl<T> Node<T> {
    fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    /// Prefetching the entire node is faster than the serial cache misses of a binary search.
    #[inline]
    fn search(&self, is_before: impl Fn(&T) -> bool) -> usize {
        prefetch_bytes(&self.items, usize::MAX);
        prefetch_bytes(&self.counts, usize::MAX);
        self.items.partition_point(is_before)
    }

    fn count_items(&self) -> usize {
        if self.is_leaf() { self.items.len() } else { self.counts.iter().sum() }
    }

    /// The child that holds a rank, and the rank within that child.
    fn locate(&self, mut rank: usize) -> (usize, usize) {
        let mut index = 0;
        while rank >= self.counts[index] {
            rank -= self.counts[index];
            index += 1;
        }
        (index, rank)
    }

    /// The items of the leaf that holds a rank, and the rank within that leaf.
    fn find_leaf(&self, rank: usize) -> (&[T], usize) {
        if self.is_leaf() {
            return (&self.items, rank);
        }
        let (index, rank) = self.locate(rank);
        self.children[index].find_leaf(rank)
    }

    fn heap_bytes(&self) -> usize {
        self.items.capacity() * size_of::<T>()
            + self.counts.capacity() * size_of::<usize>()
            + self.children.capacity() * size_of::<Self>()
            + self.children.iter().map(Self::heap_bytes).sum::<usize>()
    }
}

/// Mutations. The parent is responsible for splitting or merging the node afterwards.
impl<T: Clone + PartialOrd> Node<T> {
    fn new_branch(children: Vec<Self>) -> Self {
        let items = children.iter().map(|child| child.items[0].clone()).collect();
        Self { items, counts: children.iter().map(Self::count_items).collect(), children }
    }

    fn insert(&mut self, item: T) {
        let partition_index = self.search(|other| *other < item);
        if self.is_leaf() {
            return self.items.insert(partition_index, item);
        }
        if partition_index == 0 {
            self.items[0] = item.clone();
        }
        let index = partition_index.saturating_sub(1);
        self.counts[index] += 1;
        self.children[index].insert(item);
        if self.children[index].items.len() >= SPLIT_THRESHOLD {
            self.split_child(index);
        }
    }

    fn remove(&mut self, rank: usize) -> T {
        if self.is_leaf() {
            return self.items.remove(rank);
        }
        let (index, rank) = self.locate(rank);
        self.counts[index] -= 1;
        let child = &mut self.children[index];
        let item = child.remove(rank);
        if rank == 0 {
            self.items[index] = child.items[0].clone();
        }
        if child.items.len() < MERGE_THRESHOLD {
            self.merge_children(index.saturating_sub(1));
        }
        item
    }

    fn insert_child(&mut self, index: usize, child: Self) {
        self.items.insert(index, child.items[0].clone());
        self.counts.insert(index, child.count_items());
        self.children.insert(index, child);
    }

    fn split_child(&mut self, index: usize) {
        let left = &mut self.children[index];
        let right = Self {
            items: take_upper_half(&mut left.items),
            counts: take_upper_half(&mut left.counts),
            children: take_upper_half(&mut left.children),
        };
        self.counts[index] = left.count_items();
        self.insert_child(index + 1, right);
    }

    /// Merges the children at `index` and `index + 1`, and splits the result again if it is full.
    fn merge_children(&mut self, index: usize) {
        self.items.remove(index + 1);
        self.counts[index] += self.counts.remove(index + 1);
        let right = self.children.remove(index + 1);
        let left = &mut self.children[index];
        left.items.extend(right.items);
        left.counts.extend(right.counts);
        left.children.extend(right.children);
        if left.items.len() >= SPLIT_THRESHOLD {
            self.split_child(index);
        }
    }
}

/// Partitions `list` evenly into nodes that are at most half full, as after a split. Only a
/// single node can have fewer than `MERGE_THRESHOLD` items.
fn partition_into_nodes<T>(list: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let (nodes, mut rest) = (list.len().div_ceil(SPLIT_THRESHOLD / 2), list.into_iter());
    (1..=nodes).rev().map(move |nodes_left| {
        let node_len = rest.len() / nodes_left;
        rest.by_ref().take(node_len).collect()
    })
}

fn take_upper_half<T>(list: &mut Vec<T>) -> Vec<T> {
    let upper = list.split_off(list.len() / 2);
    // With increasing scores, such as timestamps, the lower half never grows again.
    list.shrink_to_fit();
    upper
}

/// The part of each leaf that lies within `ranks`.
struct Leaves<'a, T> {
    root: &'a Node<T>,
    ranks: Range<usize>,
}

impl<'a, T> Iterator for Leaves<'a, T> {
    type Item = &'a [T];

    fn next(&mut self) -> Option<&'a [T]> {
        let (leaf, first) = self.root.find_leaf(self.ranks.clone().next()?);
        let slice = &leaf[first..leaf.len().min(first + self.ranks.len())];
        self.ranks.start += slice.len();
        Some(slice)
    }
}

impl<'a, T> DoubleEndedIterator for Leaves<'a, T> {
    fn next_back(&mut self) -> Option<&'a [T]> {
        let (leaf, last) = self.root.find_leaf(self.ranks.clone().next_back()?);
        let slice = &leaf[(last + 1).saturating_sub(self.ranks.len())..=last];
        self.ranks.end -= slice.len();
        Some(slice)
    }
}
