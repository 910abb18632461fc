param($Request)

Push-OutputBinding -Name Order -Value $Request.Body
Push-OutputBinding -Name Response -Value ([HttpResponseContext]@{ StatusCode = 202 })
