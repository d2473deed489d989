//! The files that clients import without registering them: Protobuf's well-known types, Google's
//! common types and Confluent's own. Only their names, numbers and types matter.

use prost_reflect::DescriptorPool;
use prost_reflect::prost_types::FileDescriptorProto;

pub(super) fn well_known(path: &str) -> Option<FileDescriptorProto> {
    Some(
        DescriptorPool::global()
            .get_file_by_name(path)?
            .file_descriptor_proto()
            .clone(),
    )
}

pub(super) fn text(path: &str) -> Option<String> {
    let (package, body) = match path.strip_suffix(".proto")?.rsplit_once('/')? {
        ("confluent", "meta") => ("confluent", meta()),
        ("confluent/type", "decimal") => (
            "confluent.type",
            message("Decimal", "bytes value, uint32 precision, int32 scale"),
        ),
        ("confluent/type", "variant") => (
            "confluent.type",
            message("Variant", "bytes metadata, bytes value"),
        ),
        // Where the Python and Go clients once kept it.
        ("confluent/types", "decimal") => (
            "confluent.type",
            r#"import public "confluent/type/decimal.proto";"#.to_owned(),
        ),
        ("google/type", name) => ("google.type", common(name)?),
        _ => return None,
    };
    Some(format!(r#"syntax = "proto3"; package {package}; {body}"#))
}

fn meta() -> String {
    let targets = [
        ("File", "file"),
        ("Message", "message"),
        ("Field", "field"),
        ("Enum", "enum"),
        ("EnumValue", "enum_value"),
    ];
    let extensions = targets.map(|(options, name)| {
        format!("extend google.protobuf.{options}Options {{ Meta {name}_meta = 1088; }}")
    });
    import("descriptor")
        + "message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }"
        + &message("Rule", "string name, string doc, string expr, string sql")
        + &extensions.concat()
}

fn common(name: &str) -> Option<String> {
    Some(match name {
        "calendar_period" => enumeration("CalendarPeriod", "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR"),
        "color" => import("wrappers") + &message("Color", "float red, float green, float blue, google.protobuf.FloatValue alpha"),
        "date" => message("Date", "int32 year, int32 month, int32 day"),
        "datetime" => {
            import("duration")
                + "message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4;
                   int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
                   oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; } }"
                + &message("TimeZone", "string id, string version")
        }
        "dayofweek" => enumeration("DayOfWeek", "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY"),
        "decimal" => message("Decimal", "string value"),
        "expr" => message("Expr", "string expression, string title, string description, string location"),
        "fraction" => message("Fraction", "int64 numerator, int64 denominator"),
        "interval" => import("timestamp") + &message("Interval", "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time"),
        "latlng" => message("LatLng", "double latitude, double longitude"),
        "localized_text" => message("LocalizedText", "string text, string language_code"),
        "money" => message("Money", "string currency_code, int64 units, int32 nanos"),
        "month" => enumeration(
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER \
             OCTOBER NOVEMBER DECEMBER",
        ),
        "phone_number" => "message PhoneNumber {
              message ShortCode { string region_code = 1; string number = 2; }
              oneof kind { string e164_number = 1; ShortCode short_code = 2; }
              string extension = 3; }"
            .to_owned(),
        "postal_address" => message(
            "PostalAddress",
            "int32 revision, string region_code, string language_code, string postal_code, \
             string sorting_code, string administrative_area, string locality, string sublocality, \
             repeated string address_lines, repeated string recipients, string organization",
        ),
        "quaternion" => message("Quaternion", "double x, double y, double z, double w"),
        "timeofday" => message("TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos"),
        _ => return None,
    })
}

fn import(well_known: &str) -> String {
    format!(r#"import "google/protobuf/{well_known}.proto";"#)
}

/// A message whose fields are numbered from 1.
fn message(name: &str, fields: &str) -> String {
    let fields = fields
        .split(',')
        .zip(1..)
        .map(|(field, number)| format!("{field} = {number};"));
    format!("message {name} {{ {} }}", fields.collect::<String>())
}

/// An enum whose values are numbered from 0.
fn enumeration(name: &str, values: &str) -> String {
    let values = values
        .split(' ')
        .zip(0..)
        .map(|(value, number)| format!("{value} = {number};"));
    format!("enum {name} {{ {} }}", values.collect::<String>())
}
