//! RFC 6962 Merkle trees. Leaves are counted from 0.

use sha2::{Digest, Sha256};

pub type Hash = [u8; 32];

pub fn leaf_hash(leaf: &[u8]) -> Hash {
    Sha256::new().chain_update([0]).chain_update(leaf).finalize().into()
}

fn node_hash(left: &Hash, right: &Hash) -> Hash {
    Sha256::new().chain_update([1]).chain_update(left).chain_update(right).finalize().into()
}

/// The roots of the perfect subtrees that make up a tree, largest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier(pub Vec<Hash>);

impl Frontier {
    /// Adds the leaf at `index`, and replaces `completed` with the subtrees that end at it, smallest first.
    pub fn push(&mut self, index: u64, leaf: Hash, completed: &mut Vec<Hash>) {
        completed.clear();
        completed.push(leaf);
        let mut top = leaf;
        for _ in 0..index.trailing_ones() {
            let Some(left) = self.0.pop() else { break };
            top = node_hash(&left, &top);
            completed.push(top);
        }
        self.0.push(top);
    }

    /// Gathers the leaves from `start` up to `end`. `subtree(last, level)` gives the root of the `2^level` leaves that
    /// end at leaf `last`.
    pub fn gather<E>(
        (mut start, end): (u64, u64),
        mut subtree: impl FnMut(u64, u32) -> Result<Hash, E>,
    ) -> Result<Self, E> {
        let mut parts = Self::default();
        while start < end {
            let level = (end - start).ilog2();
            start += 1 << level;
            parts.0.push(subtree(start - 1, level)?);
        }
        Ok(parts)
    }

    /// How many leaves, from the first on, two trees of `size` are known to share.
    pub fn shared_leaves(&self, other: &Self, size: u64) -> u64 {
        let widths = (0..u64::BITS).rev().map(|level| size & (1 << level)).filter(|&width| width > 0);
        self.0
            .iter()
            .zip(&other.0)
            .take_while(|(ours, theirs)| ours == theirs)
            .zip(widths)
            .map(|(_, width)| width)
            .sum()
    }

    pub fn root(&self) -> Hash {
        let folded = self.0.iter().rev().copied().reduce(|right, left| node_hash(&left, &right));
        folded.unwrap_or_else(|| Sha256::digest([]).into())
    }
}

/// The ranges of leaves whose roots prove `index` in a tree of `size`, from the leaf upwards.
fn siblings(index: u64, size: u64) -> Vec<(u64, u64)> {
    let (mut start, mut end, mut ranges) = (0, size, Vec::new());
    while end - start > 1 {
        let split = start + (1 << (end - start - 1).ilog2());
        if index < split {
            ranges.push((split, end));
            end = split;
        } else {
            ranges.push((start, split));
            start = split;
        }
    }
    ranges.reverse();
    ranges
}

pub fn inclusion_proof<E>(
    index: u64,
    size: u64,
    mut subtree: impl FnMut(u64, u32) -> Result<Hash, E>,
) -> Result<Vec<Hash>, E> {
    siblings(index, size).into_iter().map(|range| Ok(Frontier::gather(range, &mut subtree)?.root())).collect()
}

pub fn proves(leaf: Hash, index: u64, size: u64, proof: &[Hash], root: &Hash) -> bool {
    let ranges = siblings(index, size);
    let climb = |hash: Hash, (sibling, (start, _)): (&Hash, &(u64, u64))| {
        if *start > index { node_hash(&hash, sibling) } else { node_hash(sibling, &hash) }
    };
    index < size && proof.len() == ranges.len() && proof.iter().zip(&ranges).fold(leaf, climb) == *root
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_leaf_of_every_small_tree_is_proved_at_its_own_place_only() {
        let (mut frontier, mut nodes) = (Frontier::default(), Vec::<Vec<Hash>>::new());
        for size in 1..=33u64 {
            let mut completed = Vec::new();
            frontier.push(size - 1, leaf_hash(&size.to_be_bytes()), &mut completed);
            nodes.push(completed);
            for index in 0..size {
                let stored = |last: u64, level: u32| Ok::<_, ()>(nodes[last as usize][level as usize]);
                let proof = inclusion_proof(index, size, stored).unwrap();
                let proved = |at| proves(nodes[index as usize][0], at, size, &proof, &frontier.root());
                assert_eq!((0..=size).filter(|&at| proved(at)).collect::<Vec<_>>(), [index]);
            }
        }
    }
}
