//! Keeps one copy of a value that thousands of runners have in common, such as an image or a repository's name.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

/// When it is full it starts again, and the values in use stay with their users.
const MAX_VALUES: usize = 1_024;

pub struct Interner<T: ?Sized>(Mutex<BTreeSet<Arc<T>>>);

impl<T: Ord + ?Sized> Interner<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeSet::new()))
    }

    pub fn get(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        let (value, mut known) = (value.into(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(same) = known.get(&value) {
            return same.clone();
        }
        if known.len() == MAX_VALUES {
            known.clear();
        }
        known.insert(value.clone());
        value
    }
}

pub fn intern(text: &str) -> Arc<str> {
    static TEXTS: Interner<str> = Interner::new();
    TEXTS.get(text)
}

#[test]
fn equal_values_share_a_copy_and_the_set_stays_bounded() {
    let numbers = Interner::<usize>::new();
    assert!(Arc::ptr_eq(&numbers.get(7), &numbers.get(7)));
    assert!((0..3 * MAX_VALUES).all(|number| *numbers.get(number) == number));
    assert!(numbers.0.lock().unwrap().len() <= MAX_VALUES);
}
