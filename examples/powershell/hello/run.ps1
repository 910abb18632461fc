param($Request)

$name = $Request.Query.name ?? "world"
Push-OutputBinding -Name Response -Value ([HttpResponseContext]@{ Body = "Hello, $name!`n" })
