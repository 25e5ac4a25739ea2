//! Loads a driver's functions at run time.

/// Declares a table of C functions that return a status, unless they say otherwise, and `load` to fill it. Each is looked up
/// under its names in turn. Without the library or one of the functions, `load` says so once and gives `None`.
macro_rules! driver {
    ($library:expr; $($field:ident = $($symbol:literal)|+ ($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Driver {
            $($field: unsafe extern "C" fn($($argument),*) -> $crate::driver::driver!(@result $($result)?),)*
        }

        #[inline]
        fn load() -> Option<&'static Driver> {
            fn open() -> Result<Driver, String> {
                // SAFETY: the signatures are those of the driver's header, and the library is never closed.
                unsafe {
                    let library = libloading::Library::new($library).map_err(|_| "it cannot be loaded")?;
                    let library = Box::leak(Box::new(library));
                    Ok(Driver {$(
                        $field: *[$($symbol),+].into_iter().find_map(|symbol| library.get(symbol).ok())
                            .ok_or(concat!("it lacks", $(" ", $symbol),+))?,
                    )*})
                }
            }
            static DRIVER: once_cell::race::OnceBox<Option<Driver>> = once_cell::race::OnceBox::new();
            let complain = |cause| tickline::__private::device::log(format_args!("no device time from {}: {cause}", $library));
            DRIVER.get_or_init(|| Box::new(open().map_err(complain).ok())).as_ref()
        }
    };
    (@result) => { std::ffi::c_int };
    (@result $result:ty) => { $result };
}

pub(crate) use driver;

/// What a call that returned `status` wrote to its output.
#[inline]
pub(crate) fn output<T: Default>(call: impl FnOnce(&mut T) -> std::ffi::c_int) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == 0).then_some(value)
}
