//! Holds a reply to its schema in the OpenAPI description. A field that is not described fails too.

use std::sync::LazyLock;

use super::*;

const TEXT: &str = include_str!("../../../../../broker/src/http/openapi.json");
static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(TEXT).unwrap());

#[track_caller]
pub fn check(request: &str, status: u16, reply: &Value) {
    let (method, target) = request.split_once(' ').unwrap();
    let given = Vec::from_iter(target.split('?').next().unwrap().split('/'));
    let fits = |template: &str| {
        let wanted = Vec::from_iter(template.split('/'));
        wanted.len() == given.len()
            && (wanted.iter().zip(&given)).all(|(a, b)| a == b || a.starts_with('{'))
    };
    let mut paths = DESCRIPTION["paths"].as_object().unwrap().iter();
    let (_, methods) = paths.find(|(template, _)| fits(template)).unwrap();
    let key = match status {
        ..300 => status.to_string(),
        _ => "default".to_owned(),
    };
    let response = resolve(&methods[method.to_lowercase()]["responses"][key]);
    if let Err(fault) = conform(&response["content"]["application/json"]["schema"], reply) {
        panic!("{request}: {status}: {fault}");
    }
}

fn resolve(node: &Value) -> &Value {
    let place = node["$ref"].as_str();
    place.map_or(node, |place| DESCRIPTION.pointer(&place[1..]).unwrap())
}

fn conform(schema: &Value, value: &Value) -> Result<(), String> {
    let schema = resolve(schema);
    let kind = json!(match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    });
    let list = |name: &str| schema[name].as_array().cloned();
    let is_allowed = (schema["type"] == kind
        || list("type").is_some_and(|all| all.contains(&kind)))
        && list("enum").is_none_or(|all| all.contains(value))
        && (list("required").iter().flatten())
            .all(|name| value.get(name.as_str().unwrap()).is_some());
    if !is_allowed {
        return Err(format!("{value} is not as described: {schema}"));
    }
    for item in value.as_array().into_iter().flatten() {
        conform(&schema["items"], item)?;
    }
    if let Some((fields, properties)) = value.as_object().zip(schema.get("properties")) {
        for (name, field) in fields {
            conform(&properties[name], field).map_err(|fault| format!("{name}: {fault}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_reply_that_strays_from_its_schema_is_noticed() {
    let schema = json!({ "$ref": "#/components/schemas/Health" });
    let good = json!({ "healthy": true, "answered_by": 1, "problems": [] });
    assert_eq!(conform(&schema, &good), Ok(()));
    for (field, value) in [
        ("healthy", json!(1)),
        ("other", json!(1)),
        ("problems", json!([{}])),
    ] {
        let mut bad = good.clone();
        bad[field] = value;
        assert!(conform(&schema, &bad).is_err(), "{bad}");
    }
}

#[test]
fn the_description_is_served_and_every_path_without_arguments_answers_as_it_says() {
    let broker = small().start();
    let api = api(&broker);
    api.send("POST /v1/topics", json!({ "name": "t" }));
    api.send("POST /v1/topics/t/records", json!({ "value": "v" }));
    assert_eq!(api.get("/v1/openapi.json"), *DESCRIPTION);
    for (path, methods) in DESCRIPTION["paths"].as_object().unwrap() {
        if path.starts_with("/v1/") && !path.contains('{') && methods.get("get").is_some() {
            api.get(path);
        }
    }
    api.get("/v1/nodes/1/maintenance");
    assert_eq!(api.call("DELETE /v1/nodes/1/maintenance", "").0, 200);
    api.refuses("POST /v1/nodes/1/decommission", "", (409, "the last"));
}
