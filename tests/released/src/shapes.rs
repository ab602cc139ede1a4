//! Each macro compiles only while an item has the given shape. `_` stands for a type that is left open.

/// A literal with just these fields builds the struct.
macro_rules! closed_struct {
    ($name:path { $($field:ident: $type:ty),* $(,)? }) => {
        const _: fn() = || {
            type Struct = $name;
            let _ = Struct { $($field: any::<$type>()),* };
        };
    };
}

/// The struct has private fields too, so these can only be read.
macro_rules! readable {
    ($name:path { $($field:ident: $type:ty),* $(,)? }) => {
        const _: fn($name) = |value| {
            $(let _: &$type = &value.$field;)*
        };
    };
}

/// Each variant can be built, and a match on just these is exhaustive.
macro_rules! closed_enum {
    ($name:path {
        $($variant:ident $(($($element:ty),*))? $({ $($field:ident: $type:ty),* })?),* $(,)?
    }) => {
        const _: fn($name) = |value| {
            type Enum = $name;
            $(let _ = Enum::$variant $(($(any::<$element>()),*))? $({ $($field: any::<$type>()),* })?;)*
            match value {
                $(Enum::$variant { .. } => {})*
            }
        };
    };
}

/// The function takes these arguments and gives this result. Type parameters go first, in brackets.
macro_rules! callable {
    ($([$($generics:tt)*])? fn $name:path, ($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        const _: () = {
            fn _call<$($($generics)*)?>($($argument: $type),*) {
                let _result $(: $result)? = $name($($argument),*);
            }
        };
    };
    ($([$($generics:tt)*])? async fn $name:path, ($($argument:ident: $type:ty),*) $(-> $result:ty)?) => {
        const _: () = {
            async fn _call<$($($generics)*)?>($($argument: $type),*) {
                let _result $(: $result)? = $name($($argument),*).await;
            }
        };
    };
}
