//! The types that a field can have.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tickline_format::fields::Value;

/// A value that a span or an event can carry: an integer, a float, a `bool`, text, a [`Duration`] (as seconds), or an
/// `Option` or a reference to one of them. `None` leaves the field out.
///
/// Text is cut, and marked, at 4,096 bytes. For any other type, write `format!("{value:?}")`: the macros evaluate it
/// only while they record.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the value of a field",
    label = "expected a number, a bool or text",
    note = "for any other type, pass `format!(..)`; the macros evaluate it only while they record"
)]
pub trait Field {
    #[doc(hidden)]
    fn value(&self) -> Value<'_>;
}

#[diagnostic::on_unimplemented(message = "a counter's value is a number, and `{Self}` is not", label = "not a number")]
pub trait Amount: Field {}

macro_rules! numbers {
    ($variant:ident: $($number:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Field for $number {
            #[inline]
            fn value(&self) -> Value<'_> {
                Value::$variant(*self as _)
            }
        }

        #[diagnostic::do_not_recommend]
        impl Amount for $number {}
    )*};
}

numbers!(Unsigned: u8, u16, u32, u64, usize);
numbers!(Signed: i8, i16, i32, i64, isize);
numbers!(F32: f32);
numbers!(F64: f64);
numbers!(Bool: bool);

macro_rules! fields {
    ($([$($generics:tt)*] $type:ty, |$this:ident| $value:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Field for $type {
            #[inline]
            fn value(&self) -> Value<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}

fields! {
    [] str, |text| Value::Text(text);
    [] String, |text| Value::Text(text);
    [] Cow<'_, str>, |text| Value::Text(text);
    [] Duration, |duration| Value::F64(duration.as_secs_f64());
    [] NonZero<u32>, |number| Value::Unsigned(number.get().into());
    [] NonZero<u64>, |number| Value::Unsigned(number.get());
    [] NonZero<usize>, |number| Value::Unsigned(number.get() as u64);
    // `as_micros` gives one.
    [] u128, |number| u64::try_from(*number).map_or(Value::F64(*number as f64), Value::Unsigned);
    [T: Field] Option<T>, |option| option.as_ref().map_or(Value::Absent, T::value);
    [T: Field + ?Sized] &T, |pointer| T::value(pointer);
    [T: Field + ?Sized] &mut T, |pointer| T::value(pointer);
    [T: Field + ?Sized] Box<T>, |pointer| T::value(pointer);
    [T: Field + ?Sized] Rc<T>, |pointer| T::value(pointer);
    [T: Field + ?Sized] Arc<T>, |pointer| T::value(pointer);
}

#[diagnostic::do_not_recommend]
impl Amount for u128 {}
#[diagnostic::do_not_recommend]
impl Amount for Duration {}
#[diagnostic::do_not_recommend]
impl<T: Amount> Amount for &T {}

/// A function, so that a wrong type is reported at the user's expression.
#[inline]
pub fn field<T: Field + ?Sized>(field: &T) -> Value<'_> {
    field.value()
}

/// As `field`, for counters.
#[inline]
pub fn amount<T: Amount + ?Sized>(amount: &T) -> Value<'_> {
    amount.value()
}
