//! What the hash tables of a run share: a quick hash, and a way to let their waits for memory
//! overlap.

/// So few rows that what was fetched for them is still in the cache when they are done.
pub const STRETCH: usize = 256;

/// Every bit of `word` bears on the low bits of the result. Unlike the hash that places rows, it is
/// no stored format.
#[inline]
pub fn stir(word: u64) -> u64 {
    let product = u128::from(word) * 0x9E37_79B9_7F4A_7C15;
    (product >> 64) as u64 ^ (product as u64).rotate_left(32)
}

/// A table that is read before it is written. The allocator's own zeros would each be a shared page
/// at first, whose copying then interrupts every thread.
pub fn zeros<T: Copy + Default>(length: usize) -> Vec<T> {
    let mut table = Vec::with_capacity(length);
    table.resize(length, std::hint::black_box(T::default()));
    table
}

/// Starts to bring `value` into the cache, and does not wait for it.
#[inline(always)]
#[cfg_attr(
    target_arch = "x86_64",
    expect(unsafe_code, reason = "it saves a third of a large table's time")
)]
pub fn prefetch<T>(value: &T) {
    let address = std::ptr::from_ref(value).cast::<i8>();
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
