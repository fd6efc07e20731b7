//! The default models for a machine, best first.

const GIB: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// What `Hub::locate` and `Hub::plan` take.
    pub spec: &'static str,
    pub name: &'static str,
    /// Room for the weights, a long conversation and the user's other programs.
    pub min_ram_bytes: u64,
}

// A "16 GB" machine reports a little less than that, so each threshold sits below the nominal size.
const QWEN3_4B_Q8: Candidate = Candidate {
    spec: "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q8_0",
    name: "Qwen3 4B Instruct 2507, 8-bit",
    min_ram_bytes: 14 * GIB,
};
const QWEN3_4B_Q4: Candidate = Candidate {
    spec: "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M",
    name: "Qwen3 4B Instruct 2507, 4-bit",
    min_ram_bytes: 7 * GIB,
};
const QWEN3_1_7B: Candidate =
    Candidate { spec: "Qwen/Qwen3-1.7B-GGUF:Q8_0", name: "Qwen3 1.7B, 8-bit", min_ram_bytes: 3 * GIB };
const SMOLLM2_1_7B: Candidate =
    Candidate { spec: "HuggingFaceTB/SmolLM2-1.7B-Instruct", name: "SmolLM2 1.7B Instruct", min_ram_bytes: 3 * GIB };

/// The models to offer in turn. The last is listed even when it does not fit, so the list is never empty.
pub fn candidates(ram_bytes: u64) -> Vec<Candidate> {
    let fits = |candidate: &Candidate| candidate.min_ram_bytes <= ram_bytes;
    // One size of a repository is enough: a hub that refuses it refuses the other too.
    let largest = [QWEN3_4B_Q8, QWEN3_4B_Q4].into_iter().find(fits);
    [largest, Some(QWEN3_1_7B).filter(fits), Some(SMOLLM2_1_7B)].into_iter().flatten().collect()
}

pub(crate) fn is_candidate(spec: &str) -> bool {
    [QWEN3_4B_Q8, QWEN3_4B_Q4, QWEN3_1_7B, SMOLLM2_1_7B].iter().any(|candidate| candidate.spec == spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_memory_gets_a_better_model_and_every_list_ends_in_the_fallback() {
        assert_eq!(candidates(15 * GIB), [QWEN3_4B_Q8, QWEN3_1_7B, SMOLLM2_1_7B]);
        assert_eq!(candidates(7 * GIB + GIB / 2), [QWEN3_4B_Q4, QWEN3_1_7B, SMOLLM2_1_7B]);
        assert_eq!(candidates(4 * GIB), [QWEN3_1_7B, SMOLLM2_1_7B]);
        assert_eq!(candidates(0), [SMOLLM2_1_7B]);
    }
}
