//! A Rust program that forgets a box at each step.

#[inline(never)]
fn step() {
    std::mem::forget(std::hint::black_box(Box::new([7u8; 72])));
}

fn main() {
    (0..100).for_each(|_| step());
}
