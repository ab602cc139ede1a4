//! Reads a cloud's own create request, as people write it: keys in any case, numbers in quotes.

use serde_json::{Map, Value};

use super::Result;

pub type Object = Map<String, Value>;

/// The known field names at any depth, by type and separated by spaces. Others pass unchanged.
pub struct Fields {
    pub texts: &'static str,
    pub numbers: &'static str,
    pub flags: &'static str,
    /// Settings that a request may hold, but that Berth takes from elsewhere.
    pub ignored: &'static str,
}

impl Fields {
    pub fn read(&self, json: &str) -> Result<Object> {
        match serde_json::from_str(if json.trim().is_empty() { "null" } else { json }) {
            Ok(Value::Null) => Ok(Object::new()),
            Ok(Value::Object(mut object)) => {
                object.retain(|key, _| spelling(self.ignored, key).is_none());
                Ok(self.tidy(object))
            }
            _ => Err("create.parameters must be a JSON object".into()),
        }
    }

    fn tidy(&self, object: Object) -> Object {
        let given = object.into_iter().filter(|(_, value)| !value.is_null() && value != "");
        given.map(|(key, value)| self.tidy_field(&key, value)).collect()
    }

    fn tidy_field(&self, key: &str, value: Value) -> (String, Value) {
        let [text, number, flag] = [self.texts, self.numbers, self.flags].map(|names| spelling(names, key));
        let value = match value {
            Value::Object(object) => self.tidy(object).into(),
            Value::Array(items) => items.into_iter().map(|item| self.tidy_field(key, item).1).collect(),
            Value::String(word) if number.is_some() => word.trim().parse::<i64>().map_or(word.into(), Value::from),
            Value::String(word) if flag.is_some() => {
                word.to_lowercase().parse::<bool>().map_or(word.into(), Value::from)
            }
            Value::Number(_) | Value::Bool(_) if text.is_some() => value.to_string().into(),
            value => value,
        };
        (text.or(number).or(flag).unwrap_or(key).into(), value)
    }
}

fn spelling(names: &'static str, key: &str) -> Option<&'static str> {
    names.split_whitespace().find(|name| name.eq_ignore_ascii_case(key))
}

/// Adds to the list under `key`, keeping the user's own entries.
pub fn append(request: &mut Object, key: &str, items: impl IntoIterator<Item = Value>) -> Result<()> {
    let list = request.entry(key).or_insert(Value::Array(Vec::new())).as_array_mut();
    list.ok_or_else(|| format!("{key} must be a list"))?.extend(items);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FIELDS: Fields = Fields { texts: "Zone Inner", numbers: "Size", flags: "Dynamic", ignored: "region" };

    #[test]
    fn case_and_types_are_mended() {
        let given = json!({"zone": 1, "INNER": [{"size": "10", "dynamic": "True"}], "Region": "r", "a": "", "New": 2});
        let tidied = json!({"Zone": "1", "Inner": [{"Size": 10, "Dynamic": true}], "New": 2});
        assert_eq!(Value::from(FIELDS.read(&given.to_string()).unwrap()), tidied);
        assert!(FIELDS.read("").unwrap().is_empty());
        assert!(FIELDS.read("[1]").is_err());
    }
}
