//! The name of a file that a step writes.

use crate::step::Step;
use crate::variables::Part;

/// Java's letters for the parts of a time, and strftime's.
const TIME_PARTS: [(&str, &str); 10] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("dd", "%d"),
    ("HH", "%H"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSS", "%3f"),
];

/// The step's own name for it, or else the one `from_field`, with all that the options under `file` add.
pub(super) fn of(step: &mut Step<'_>, from_field: Option<String>) -> String {
    let file = step.xml.get("file");
    file.skip("do_not_open_new_file_init|do_not_open_newfile_init|DoNotOpenNewFileInit");
    step.refuse_option(
        file.get("splitevery"),
        "write to a folder, with a `partition` step or `partition_by`",
    );
    let template = step.template_of_copy(file.get("name"));
    let is_partitioned = step.is_partitioned();
    if template
        .0
        .iter()
        .any(|part| matches!(part, Part::OfCopy(what) if !what.starts_with("Partition.") || !is_partitioned))
    {
        step.refuse(file.get("name"), "has a variable that differs between its copies", "use `${partition}`");
    } else if template.0.iter().any(|part| matches!(part, Part::OfCopy(_))) {
        step.differs("names each file for its partition: by the name that the schema lists, or else by its number");
    }
    let mut name = from_field.unwrap_or_else(|| step.path(template, file.get("name")));

    let has_date = file.is("add_date");
    let has_time = file.is("add_time");
    match file
        .text_if("SpecifyFormat", "date_time_format")
        .map(strftime)
    {
        Some(Some(format)) => name += &format!("${{run_start:{format}}}"),
        Some(None) => step.refuse_code(
            file.get("date_time_format"),
            "write it as `${run_start:%Y%m%d}`",
        ),
        None => name.extend(
            [
                (has_date, "_${run_start:%Y%m%d}"),
                (has_time, "_${run_start:%H%M%S}"),
            ]
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1),
        ),
    }
    let has_copy = file.is("split");
    let has_partition = file.is("haspartno");
    if is_partitioned && (has_copy || has_partition) {
        name += "_${partition}";
    } else if has_copy {
        name += "_0";
    }
    if has_copy && step.is_parallel() {
        step.differs(
            "writes one file, or one that is named for each partition, where Kettle would number one for each copy",
        );
    }
    let extension = step.in_yaml(file.get("extention|extension"));
    if extension.is_empty() {
        name
    } else {
        format!("{name}.{extension}")
    }
}

pub(super) fn strftime(mut mask: &str) -> Option<String> {
    let mut format = String::new();
    while let Some(next) = mask.chars().next() {
        let run = &mask[..mask.find(|other| other != next).unwrap_or(mask.len())];
        let is_plain = !next.is_ascii_alphabetic() && !"'%}$".contains(next);
        format += if is_plain {
            run
        } else {
            TIME_PARTS.iter().find(|(java, _)| *java == run)?.1
        };
        mask = &mask[run.len()..];
    }
    Some(format)
}
