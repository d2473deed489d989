// franz-go's sr package against the nodes that tools/xtask/src/compat/registry.rs describes.
package registry

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"millrace/tests/internal/suite"
)

var urls = strings.Split(os.Getenv("REGISTRIES"), ",")

func client(t *testing.T, url string, options ...sr.ClientOpt) *sr.Client {
	// Its own client gives up after 5 s, which a busy machine may need.
	patient := sr.HTTPClient(&http.Client{Timeout: suite.Patience})
	withGUIDs := sr.PreReq(func(request *http.Request) error {
		request.Header.Set("Confluent-Accept-Unknown-Properties", "true")
		return nil
	})
	client, err := sr.NewClient(append(options, sr.URLs(url), patient, withGUIDs)...)
	suite.Check(t, err)
	return client
}

// must is for a call that cannot fail in a working registry.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func failure[T any](_ T, err error) error { return err }

func refused(t *testing.T, err error, code int) {
	t.Helper()
	var response *sr.ResponseError
	if !errors.As(err, &response) || response.ErrorCode != code {
		t.Fatalf("got %v, want the code %d", err, code)
	}
}

// record is an Avro schema in its canonical form. A field whose name starts with "new" has a default.
func record(name string, fields ...string) sr.Schema {
	for at, field := range fields {
		fallback := ""
		if strings.HasPrefix(field, "new") {
			fallback = `,"default":0`
		}
		fields[at] = fmt.Sprintf(`{"name":%q,"type":"int"%s}`, field, fallback)
	}
	text := `{"type":"record","name":%q,"fields":[%s]}`
	return sr.Schema{Schema: fmt.Sprintf(text, name, strings.Join(fields, ","))}
}
