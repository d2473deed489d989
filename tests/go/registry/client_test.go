package registry

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"millrace/tests/internal/suite"
)

func TestWhatOneNodeRegistersAnotherFindsInEveryWay(t *testing.T) {
	ctx, writer, reader := suite.Context(t), client(t, urls[0]), client(t, urls[1])
	const subject = "go-found/a b"
	types := []sr.SchemaType{sr.TypeAvro, sr.TypeProtobuf, sr.TypeJSON}
	suite.Equal(t, must(reader.SupportedTypes(ctx)), types)
	first := must(writer.CreateSchema(ctx, subject, record("Found", "a")))
	second := must(writer.CreateSchema(ctx, subject, record("Found", "a", "new")))
	suite.Equal(t, first.Schema, record("Found", "a"))
	suite.Equal(t, []int{second.Version, second.ID}, []int{2, first.ID + 1})
	suite.Equal(t, must(writer.RegisterSchema(ctx, "go-found-too", first.Schema, -1, -1)), first.ID)

	both := []sr.SubjectSchema{first, second}
	suite.Equal(t, must(reader.SubjectVersions(ctx, subject)), []int{1, 2})
	suite.Equal(t, must(reader.Schemas(ctx, subject)), both)
	suite.Equal(t, must(reader.AllSchemas(sr.WithParams(ctx, sr.SubjectPrefix(subject)))), both)
	latest := sr.WithParams(ctx, sr.SubjectPrefix(subject), sr.LatestOnly)
	suite.Equal(t, must(reader.AllSchemas(latest)), both[1:])
	suite.Equal(t, must(reader.SchemaByVersion(ctx, subject, -1)), second)
	suite.Equal(t, must(reader.SchemaTextByVersion(ctx, subject, 1)), first.Schema.Schema)
	suite.Equal(t, must(reader.LookupSchema(ctx, subject, first.Schema)), first)
	suite.Equal(t, must(reader.SchemaByID(ctx, first.ID)), first.Schema)
	suite.Equal(t, must(reader.SchemaTextByID(ctx, first.ID)), first.Schema.Schema)
	suite.Equal(t, must(reader.SchemaByGUID(ctx, first.GUID)).Schema, first.Schema)
	suite.Equal(t, must(reader.SchemaIDsByGUID(ctx, first.GUID)), []sr.ContextID{{Context: ".", ID: first.ID}})
	suite.Equal(t, must(reader.SubjectsByID(ctx, first.ID)), []string{"go-found-too", subject})
	suite.Equal(t, must(reader.SchemaVersionsByID(ctx, second.ID)), []sr.SubjectVersion{{Subject: subject, Version: 2}})
	suite.Equal(t, must(reader.SchemaUsagesByID(ctx, second.ID)), both[1:])
	page := sr.WithParams(ctx, sr.SubjectPrefix("go-found"), sr.Offset(1), sr.Limit(1))
	suite.Equal(t, must(reader.Subjects(page)), []string{subject})

	refused(t, failure(reader.SchemaByVersion(ctx, "go-none", 1)), sr.ErrSubjectNotFound.Code)
	refused(t, failure(reader.SchemaByVersion(ctx, subject, 3)), sr.ErrVersionNotFound.Code)
	refused(t, failure(reader.SchemaByVersion(ctx, subject, 0)), sr.ErrInvalidVersion.Code)
	refused(t, failure(reader.SchemaByID(ctx, 99999)), sr.ErrSchemaNotFound.Code)
	refused(t, failure(reader.LookupSchema(ctx, subject, record("Found"))), sr.ErrSchemaNotFound.Code)
	refused(t, failure(writer.CreateSchema(ctx, subject, sr.Schema{Schema: "{"})), sr.ErrInvalidSchema.Code)
}

func TestWhatIsReferencedIsDeletedLast(t *testing.T) {
	ctx, cl := suite.Context(t), client(t, urls[1])
	must(cl.CreateSchema(ctx, "go-part", sr.Schema{Type: sr.TypeProtobuf, Schema: `syntax = "proto3"; message Part {}`}))
	whole := must(cl.CreateSchema(ctx, "go-whole", sr.Schema{
		Type:       sr.TypeProtobuf,
		Schema:     `syntax = "proto3"; import "part.proto"; message Whole { Part part = 1; }`,
		References: []sr.SchemaReference{{Name: "part.proto", Subject: "go-part", Version: 1}},
	}))
	suite.Equal(t, must(cl.SchemaReferences(ctx, "go-part", 1)), []sr.SubjectSchema{whole})
	serialized := must(cl.SchemaByID(sr.WithParams(ctx, sr.Format("serialized")), whole.ID))
	suite.Equal(t, strings.Contains(serialized.Schema, "message"), false)
	suite.Equal(t, must(cl.LookupSchema(ctx, "go-whole", serialized)), whole)

	refused(t, cl.DeleteSchema(ctx, "go-part", 1, sr.SoftDelete), sr.ErrReferenceExists.Code)
	refused(t, cl.DeleteSchema(ctx, "go-whole", 1, sr.HardDelete), sr.ErrSchemaVersionNotSoftDeleted.Code)
	suite.Check(t, cl.DeleteSchema(ctx, "go-whole", -1, sr.SoftDelete))
	refused(t, cl.DeleteSchema(ctx, "go-whole", 1, sr.SoftDelete), sr.ErrSchemaVersionSoftDeleted.Code)
	suite.Equal(t, must(cl.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), "go-whole", 1)), whole)
	deleted := sr.WithParams(ctx, sr.DeletedOnly, sr.SubjectPrefix("go-"))
	suite.Equal(t, must(cl.Subjects(deleted)), []string{"go-whole"})
	refused(t, failure(cl.DeleteSubject(ctx, "go-part", sr.HardDelete)), sr.ErrSubjectNotSoftDeleted.Code)
	suite.Equal(t, must(cl.DeleteSubject(ctx, "go-part", sr.SoftDelete)), []int{1})
	refused(t, failure(cl.DeleteSubject(ctx, "go-part", sr.SoftDelete)), sr.ErrSubjectSoftDeleted.Code)
	refused(t, failure(cl.DeleteSubject(ctx, "go-part", sr.HardDelete)), sr.ErrReferenceExists.Code)
	suite.Check(t, cl.DeleteSchema(ctx, "go-whole", 1, sr.HardDelete))
	suite.Equal(t, must(cl.DeleteSubject(ctx, "go-part", sr.HardDelete)), []int{1})
	refused(t, failure(cl.SchemaByID(ctx, whole.ID)), sr.ErrSchemaNotFound.Code)
}

func TestALevelIsSetCheckedAndReset(t *testing.T) {
	ctx, cl := suite.Context(t), client(t, urls[2])
	level := func(results []sr.CompatibilityResult) sr.CompatibilityLevel {
		return must(results[0].Level, results[0].Err)
	}
	must(cl.CreateSchema(ctx, "go-level", record("Level", "a", "gone")))
	refused(t, cl.Compatibility(ctx, "go-level")[0].Err, sr.ErrSubjectLevelCompatibilityNotConfigured.Code)
	suite.Equal(t, must(cl.CheckCompatibility(ctx, "go-level", -1, record("Level", "a"))).Is, true)
	suite.Equal(t, level(cl.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatFull})), sr.CompatFull)
	suite.Equal(t, level(cl.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), "go-level")), sr.CompatFull)
	verdict := must(cl.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), "go-level", -2, record("Level", "a")))
	suite.Equal(t, !verdict.Is && strings.Contains(verdict.Messages[0], "gone"), true)
	refused(t, failure(cl.CreateSchema(ctx, "go-level", record("Level", "a"))), sr.ErrIncompatibleSchema.Code)
	suite.Equal(t, level(cl.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, "go-level")), sr.CompatNone)
	suite.Equal(t, must(cl.CreateSchema(ctx, "go-level", record("Level", "a"))).Version, 2)
	suite.Equal(t, level(cl.ResetCompatibility(ctx, "go-level")), sr.CompatNone)
	suite.Equal(t, level(cl.ResetCompatibility(ctx)), sr.CompatFull)
	suite.Equal(t, level(cl.Compatibility(ctx)), sr.CompatBackward)
}

func TestMetadataAndRulesAreKeptAndMerged(t *testing.T) {
	ctx, cl := suite.Context(t), client(t, urls[0])
	properties := func(key, value string) *sr.SchemaMetadata {
		return &sr.SchemaMetadata{Properties: map[string]string{key: value}}
	}
	config := sr.SetCompatibility{Level: sr.CompatBackward, Group: "major", OverrideMetadata: properties("owner", "go")}
	suite.Check(t, cl.SetCompatibility(ctx, config, "go-contract")[0].Err)
	suite.Equal(t, cl.Compatibility(ctx, "go-contract")[0].OverrideMetadata, config.OverrideMetadata)
	rules := &sr.SchemaRuleSet{DomainRules: []sr.SchemaRule{{
		Name: "positive", Kind: sr.SchemaRuleKindCondition, Mode: sr.SchemaRuleModeWrite, Type: "CEL", Expr: "message.a > 0",
	}}}
	first, second := record("Contract", "a"), record("Contract", "b")
	first.SchemaMetadata, first.SchemaRuleSet = properties("major", "1"), rules
	must(cl.CreateSchema(ctx, "go-contract", first))
	refused(t, failure(cl.CreateSchema(ctx, "go-contract", second)), sr.ErrIncompatibleSchema.Code)
	second.SchemaMetadata = properties("major", "2")
	stored := must(cl.CreateSchema(ctx, "go-contract", second))
	suite.Equal(t, stored.SchemaMetadata.Properties, map[string]string{"major": "2", "owner": "go"})
	suite.Equal(t, stored.SchemaRuleSet, rules)

	alias := sr.SetCompatibility{Level: sr.CompatBackward, Alias: "go-contract"}
	suite.Check(t, cl.SetCompatibility(ctx, alias, "go-alias")[0].Err)
	suite.Equal(t, must(cl.SchemaByVersion(ctx, "go-alias", -1)), stored)
}

func TestAnImportKeepsIDsInItsOwnContext(t *testing.T) {
	ctx, cl := suite.Context(t), client(t, urls[1], sr.DefaultSchemaContext(".go"))
	mode := func(results []sr.ModeResult) sr.Mode { return must(results[0].Mode, results[0].Err) }
	old := record("Imported", "a")
	refused(t, failure(cl.CreateSchemaWithIDAndVersion(ctx, "s", old, 5000, 7)), sr.ErrOperationNotPermitted.Code)
	suite.Equal(t, mode(cl.SetMode(ctx, sr.ModeImport)), sr.ModeImport)
	suite.Equal(t, mode(client(t, urls[0]).Mode(ctx)), sr.ModeReadWrite)
	imported := must(cl.CreateSchemaWithIDAndVersion(ctx, "s", old, 5000, 7))
	suite.Equal(t, []any{imported.Subject, imported.ID, imported.Version}, []any{":.go:s", 5000, 7})
	suite.Equal(t, mode(cl.ResetMode(ctx)), sr.ModeImport)
	next := must(cl.CreateSchema(ctx, "s", record("Imported", "a", "new")))
	suite.Equal(t, []int{next.ID, next.Version}, []int{5001, 8})
	refused(t, failure(client(t, urls[0]).SchemaByID(ctx, 5000)), sr.ErrSchemaNotFound.Code)

	refused(t, cl.Mode(ctx, "s")[0].Err, sr.ErrSubjectLevelModeNotConfigured.Code)
	refused(t, cl.SetMode(ctx, sr.ModeImport, "s")[0].Err, sr.ErrOperationNotPermitted.Code)
	suite.Equal(t, mode(cl.SetMode(sr.WithParams(ctx, sr.Force), sr.ModeImport, "s")), sr.ModeImport)
	own := sr.WithParams(ctx, sr.ContextPrefix(".go"))
	suite.Equal(t, must(cl.Contexts(own)), []string{".go"})
	refused(t, cl.DeleteContext(ctx, ".go"), sr.ErrContextNotEmpty.Code)
	must(cl.DeleteSubject(ctx, "s", sr.SoftDelete))
	must(cl.DeleteSubject(ctx, "s", sr.HardDelete))
	suite.Check(t, cl.DeleteContext(ctx, ".go"))
	suite.Equal(t, must(cl.Contexts(own)), []string{})
}
