// A custom handler in Go.
//
//	CGO_ENABLED=0 go build -C examples/custom -o handler .
//	funcyard start examples/custom
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

type object = map[string]any

// A function with only an HTTP trigger and an HTTP output gets the client's own request.
func hello(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("name")
	if name == "" {
		name = "world"
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "Hello, %s!\n", name)
}

// Any other is posted its inputs as JSON, and answers with its outputs.
func orders(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Data struct{ Req struct{ Body string } }
	}
	if err := json.NewDecoder(r.Body).Decode(&call); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	// In a list, since a lone string that happens to be base64 would be decoded.
	order := []string{call.Data.Req.Body}
	json.NewEncoder(w).Encode(object{"Outputs": object{"order": order, "res": object{"statusCode": 202}}})
}

func pack(w http.ResponseWriter, r *http.Request) {
	var call struct{ Data struct{ Order string } }
	var order string
	err := json.NewDecoder(r.Body).Decode(&call)
	if err == nil {
		err = json.Unmarshal([]byte(call.Data.Order), &order) // text arrives encoded twice
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	json.NewEncoder(w).Encode(object{"Logs": []string{"Packed " + order}})
}

func main() {
	http.HandleFunc("/api/hello", hello)
	http.HandleFunc("/orders", orders)
	http.HandleFunc("/pack", pack)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Getenv("FUNCTIONS_CUSTOMHANDLER_PORT"), nil))
}
