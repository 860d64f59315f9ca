package mcphttp

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/tools/mcpserve"
)

// checkHeaders holds a request to what its headers say of it, since a proxy may
// have routed or allowed it by them.
func checkHeaders(header http.Header, head mcpserve.Head) *mcpserve.Error {
	revision := header.Get(revisionHeader)
	if head.Request && head.Revision != "" {
		if err := mismatch(header, revisionHeader, head.Revision); err != nil {
			return err
		}
	}
	if err := mcpserve.CheckRevision(revision); err != nil {
		return err
	}
	if revision < mcpserve.RevisionStateless || !head.Request {
		return nil
	}
	if err := mismatch(header, "Mcp-Method", head.Method); err != nil {
		return err
	}
	if head.Method == "tools/call" || head.Method == "resources/read" || head.Method == "prompts/get" {
		return mismatch(header, "Mcp-Name", head.Name)
	}
	return nil
}

func mismatch(header http.Header, name, inBody string) *mcpserve.Error {
	values := header.Values(name)
	if len(values) == 1 && decodeValue(values[0]) == inBody {
		return nil
	}
	return &mcpserve.Error{
		Code:    mcp.CodeHeaderMismatch,
		Message: fmt.Sprintf("the request needs one header %s that says %.200q, as its body does", name, inBody),
	}
}

// decodeValue undoes the wrapping of a value that is not plain ASCII.
func decodeValue(value string) string {
	inner, opened := strings.CutPrefix(value, "=?base64?")
	inner, closed := strings.CutSuffix(inner, "?=")
	if !opened || !closed {
		return value
	}
	decoded, err := base64.StdEncoding.DecodeString(inner)
	if err != nil {
		return value
	}
	return string(decoded)
}
