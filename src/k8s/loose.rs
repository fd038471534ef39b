//! Reads an object whose schema is someone else's. A field that is absent or odd reads as empty, so no error can quote it.

use serde_json::Value;

pub trait Loose {
    fn text(&self) -> &str;

    fn items(&self) -> &[Value];

    fn count(&self) -> Option<u32>;

    /// Whether this object's status has that condition, and it is true.
    fn holds(&self, condition: &str) -> bool;

    fn is_terminating(&self) -> bool;
}

impl Loose for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> Option<u32> {
        self.as_u64()?.try_into().ok()
    }

    fn holds(&self, condition: &str) -> bool {
        self["status"]["conditions"].items().iter().any(|found| found["type"] == condition && found["status"] == "True")
    }

    fn is_terminating(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }
}

/// The object at `pointer`, if there is one to edit.
pub fn fields_at<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut serde_json::Map<String, Value>> {
    value.pointer_mut(pointer)?.as_object_mut()
}

/// The items of the list at `pointer`, to edit.
pub fn items_at<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The place that `pointer` names in a patch that is being built, made along with the objects that lead to it.
pub fn nested<'a>(patch: &'a mut Value, pointer: &str) -> &'a mut Value {
    pointer.split('/').skip(1).fold(patch, |place, field| &mut place[field])
}
