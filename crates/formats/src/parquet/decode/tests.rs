use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};

use arrow::array::{Array, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::properties::{WriterProperties, WriterVersion};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::parquet::parquet_footer;

/// Keeps one value in so many, by its hash.
struct OneIn([String; 1], u64);

impl RowTest for OneIn {
    fn columns(&self) -> &[String] {
        &self.0
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn apply(&self, columns: Vec<ArrayRef>) -> Option<BooleanBuffer> {
        Some(BooleanBuffer::collect_bool(columns[0].len(), |row| {
            let mut hasher = DefaultHasher::new();
            let value = array_value_to_string(&columns[0], row).unwrap();
            value.hash(&mut hasher);
            hasher.finish().is_multiple_of(self.1)
        }))
    }
}

fn random_batch(random: &mut StdRng) -> RecordBatch {
    use DataType::*;
    let types = [
        Int32,
        Int64,
        Float32,
        Float64,
        Date32,
        Timestamp(TimeUnit::Microsecond, None),
        Decimal128(9, 2),
        Decimal128(18, 2),
        Decimal128(30, 2),
        Boolean,
        Utf8View,
    ];
    let rows = random.random_range(1..3000);
    let columns = types.iter().enumerate().map(|(name, data_type)| {
        let range = *[1, 3, 300, 1 << 20].choose(random).unwrap();
        let present = *[1.0, 1.0, 0.9, 0.01].choose(random).unwrap();
        let numbers = (0..rows).map(|_| {
            Some(random.random_range(-range..range)).filter(|_| random.random_bool(present))
        });
        let numbers: Int64Array = numbers.collect();
        let values = match data_type {
            Utf8View => {
                let text = |number: i64| format!("é{number}").repeat(number as usize % 29);
                let texts = numbers.iter().map(|number| number.map(text));
                Arc::new(texts.collect::<arrow::array::StringViewArray>())
            }
            other => cast(&numbers, other).unwrap(),
        };
        let is_nullable = values.null_count() > 0 || random.random();
        (name.to_string(), values, is_nullable)
    });
    RecordBatch::try_from_iter_with_nullable(columns.collect_vec()).unwrap()
}

#[test]
fn the_rows_are_those_that_the_library_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.parquet");
    let mut sifted = 0;
    for seed in 0..80 {
        let random = &mut StdRng::seed_from_u64(seed);
        let written = random_batch(random);
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        let properties = WriterProperties::builder()
            .set_writer_version(*versions.choose(random).unwrap())
            .set_dictionary_enabled(random.random_bool(0.7))
            .set_dictionary_page_size_limit(*[500, 1 << 20].choose(random).unwrap())
            .set_write_batch_size(50)
            .set_data_page_row_count_limit(*[50, 700, 5000].choose(random).unwrap());
        let file = File::create(&path).unwrap();
        let mut writer =
            ArrowWriter::try_new(file, written.schema(), Some(properties.build())).unwrap();
        writer.write(&written).unwrap();
        writer.close().unwrap();

        let open = || Blob::open(&path, "rows", None).unwrap();
        let footer = parquet_footer(&open(), PageIndexPolicy::Skip).unwrap();
        let roots = (0..written.num_columns()).collect_vec();
        let batch_rows = *[7, 100, 8192].choose(random).unwrap();
        let mut group = RowGroup::new(|_| Ok(open()), &footer, 0, &roots, batch_rows).unwrap();
        assert!(seed > 0 || group.readers.iter().any(Option::is_some));
        let tests = (0..seed % 3).map(|_| {
            let column = roots.choose(random).unwrap().to_string();
            Arc::new(OneIn([column], *[2, 5, 200].choose(random).unwrap())) as _
        });
        let sieve: Vec<Arc<dyn RowTest>> = tests.collect();
        group.sift(&sieve);
        let batches: Vec<_> = group.try_collect().unwrap();
        let read = concat_batches(footer.schema(), &batches).unwrap();
        sifted += usize::from(read.num_rows() < written.num_rows());

        // A batch may go without the sieve.
        let [read, written] = [read, written].map(|all| {
            sieve.iter().fold(all, |rows, test| {
                let column = rows[test.columns()[0].as_str()].clone();
                let passes = BooleanArray::new(test.apply(vec![column]).unwrap(), None);
                filter_record_batch(&rows, &passes).unwrap()
            })
        });
        assert_eq!(read.columns(), written.columns(), "seed {seed}");
    }
    assert!(sifted > 30, "{sifted}");
}
